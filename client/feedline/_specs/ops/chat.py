"""The op that turns conversations into tokens."""

import datetime
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from feedline._specs.explain import misplaced
from feedline._specs.op import Op
from feedline._specs.values import DataPath, FieldName, TokenCount

_SET_BY_THE_OP = ("messages", "tools", "add_generation_prompt", "strftime_now", "raise_exception")


def _unless_a_template(path: str) -> str:
    if "{%" in path or "{{" in path:
        raise ValueError("this names a file; save the template as one, under the data roots")
    return path


class Chat(Op, name="chat"):
    """Replaces a conversation by `input_ids`, and `labels` that are -100 where nothing is learnt.

    `tokenizer` is a model's folder, or its name on the Hugging Face hub. `template` names a file,
    to be used in place of the model's own. `train_on` is every answer, the last, or all the text.
    `max_length` cuts the end. `date` is the template's today, and `variables` are given to it too.
    `mask_field` names a new field that is 1 on tokens and 0 on padding. A preference pair gives
    each field twice, as in `chosen_input_ids` and `rejected_input_ids`.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        "chat_template": "use template, which names a file",
        "chat_template_kwargs": "use variables",
        "assistant_only_loss": "use train_on",
        "completion_only_loss": "use train_on",
        "train_on_inputs": "use train_on",
        "truncation": "max_length alone truncates",
    }

    tokenizer: DataPath
    template: Annotated[DataPath, AfterValidator(_unless_a_template)] | None = None
    train_on: Literal["assistant", "last", "all"] = "assistant"
    max_length: TokenCount | None = None
    date: datetime.date = Field(default=datetime.date(2025, 1, 1), kw_only=True)
    variables: dict[str, JsonValue] | None = Field(default=None, kw_only=True)
    mask_field: FieldName | None = Field(default=None, kw_only=True)
    field: FieldName = Field(default="messages", kw_only=True)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.mask_field in ("input_ids", "labels"):
            raise misplaced(f"it would replace {self.mask_field}; name another", ("mask_field",))
        for name in (self.variables or {}).keys() & _SET_BY_THE_OP:
            raise misplaced(f"{name} is the op's own to set", ("variables",))
        return self
