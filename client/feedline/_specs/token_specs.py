"""Text as a language model's tokens: one sample at a time, or packed into rows."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from feedline._specs.composite_sources import Wrapper
from feedline._specs.op import Op
from feedline._specs.source import Source
from feedline._specs.text_ops import TextOp
from feedline._specs.values import Count, DataPath, FieldName

_Length = Annotated[Count, Field(le=1 << 24)]


class Tokenize(TextOp, name="tokenize"):
    """Replaces text by its int32 token ids.

    `tokenizer` is a `tokenizer.json`, its folder, or a name on the Hugging Face hub. `max_length`
    cuts the text and keeps the special tokens, and `pad_token` fills up to that length.
    `mask_field` names a new field that is 1 on tokens and 0 on padding.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        "truncation": "max_length alone truncates",
        "padding": "give pad_token and max_length, or set the batch's collate to pad",
        "return_attention_mask": "use mask_field: attention_mask",
        "context_length": "use max_length",
    }

    tokenizer: DataPath
    max_length: _Length | None = None
    pad_token: str | None = None
    add_special_tokens: bool = True
    mask_field: FieldName | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.pad_token is not None and not self.max_length:
            raise ValueError(
                "pad_token needs max_length; to pad to each batch's longest, set its collate to pad"
            )
        if self.mask_field == self.field:
            raise ValueError("mask_field would replace the tokens; give it another name")
        return self


class Packed(Wrapper, name="packed"):
    """The text of `source`, tokenised once and cut into rows of `length` tokens.

    The fields are `input_ids`, `segment_ids` and `position_ids`, all int32. Each document ends with
    `eos_token`, unless that is null. `tokenizer` is as for `tokenize`, and `field` holds the text.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        **dict.fromkeys(("block_size", "max_length", "seq_len"), "use length"),
        "path": "give a source, such as source: {type: jsonl, path: ...}",
    }

    tokenizer: DataPath
    length: _Length
    eos_token: str | None
    add_special_tokens: bool = True
    field: FieldName = "text"
