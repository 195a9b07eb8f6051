"""The `chat` op."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline._wire.nested import map_leaves
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import UNLEARNT, Field, Fields, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.nested import DICT
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.media.chat.conversations import (
    BESIDE_MESSAGES,
    KEYS,
    SIDES,
    Conversation,
    conversations_in,
    is_pair,
    parsed,
    with_field,
)
from feedline_service.media.chat.settings import ModelSettings, text_of
from feedline_service.media.tokenizer import ModelFiles, library
from feedline_service.transforms.chain import Chain, Survey, kernel
from feedline_service.transforms.steps import Step

if TYPE_CHECKING:
    from feedline_service.media.chat.encoding import Encoder

_RECORDS_SURVEYED = 15
_IDS, _LABELS = Field(ARRAY, "int32", (None,)), Field(ARRAY, "int64", (None,), fill=UNLEARNT)


@kernel(ops.Chat, surveys=True, needs_workers=True)
def chat(op: ops.Chat, chain: Chain) -> None:
    inputs = _inputs(op, chain.fields)
    chain.notes.implementations.add(f"tokenizers {library().__version__}")
    found = chain.vocabulary(partial(_surveyed, op, chain.fields, chain.limits))
    # Loading takes a while, and the server plans this chain too but never runs it.
    encoder = cache(partial(_prepared, op, found))
    chain.notes.preparations.append(encoder)
    prefixes = tuple(f"{side}_" for side in SIDES) if found["is_pair"] else ("",)
    one_side = {"input_ids": _IDS, "labels": _LABELS}
    one_side |= {op.mask_field: dataclasses.replace(_IDS, fill=0)} if op.mask_field else {}
    results = {prefix + name: field for prefix in prefixes for name, field in one_side.items()}
    chain.add(Converse(inputs, tuple(results), op.field, encoder), results)
    chain.fields = {
        name: f for name, f in chain.fields.items() if name in results or name not in inputs
    }


def _inputs(op: ops.Chat, fields: Fields) -> tuple[str, ...]:
    if parts := [
        name for name in fields if name.split(".")[0] in (op.field, *KEYS) and "." in name
    ]:
        raise SpecError(
            f"the source has taken the conversation apart, into {', '.join(parts[:3])}; put chat "
            f"first, or declare in the source's fields {parts[0].split('.')[0]}: {{kind: list}}"
        )
    keys = (op.field, *BESIDE_MESSAGES) if op.field in fields else KEYS * (op.field == "messages")
    if not (inputs := tuple(name for name in fields if name in keys)):
        raise SpecError(f"there is no field {op.field!r}; {suggest(op.field, fields)}")
    return inputs


def _record(values: Mapping[str, Any], field: str) -> Mapping[str, Any]:
    """The op's field holds the messages, or else a whole record."""
    record = {name: map_leaves(_plain, value) for name, value in values.items() if name != field}
    if field not in values:
        return record
    own = values[field]
    own = parsed(own, repr(field)) if isinstance(own, str) else map_leaves(_plain, own)
    return with_field((own if isinstance(own, dict) else {field: own}) | record, field)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _surveyed(op: ops.Chat, fields: Fields, limits: Limits, survey: Survey) -> dict[str, Any]:
    settings = ModelSettings(files := ModelFiles(op.tokenizer, survey.read_file, limits))
    if op.template:
        templates = {"default": text_of(survey.read_file(op.template), op.template)}
    else:
        templates = settings.templates()
    tokens, votes = settings.special_tokens(), []
    if op.field in fields and fields[op.field].kind in (TEXT, DICT):
        for value in survey.first_values(op.field, _RECORDS_SURVEYED):
            with contextlib.suppress(BadSampleError):
                votes.append(is_pair(_record({op.field: value}, op.field)))
    found: dict[str, Any] = {
        "definition": files.definition,
        "templates": templates,
        "tokens": tokens,
    }
    has_sides = is_pair(fields) and op.field == "messages"
    habits = survey.in_a_worker(partial(_habits, op, found), "the chat template")
    return found | {"habits": habits, "is_pair": has_sides or 2 * sum(votes) > len(votes)}


def _encoder(op: ops.Chat, found: Mapping[str, Any]) -> "Encoder":
    from feedline_service.media.chat.encoding import Encoder  # Only now, since Jinja loads slowly.

    variables = found["tokens"] | (op.variables or {})
    return Encoder(found["definition"], found["templates"], variables, op.date, op.train_on)


def _habits(op: ops.Chat, found: Mapping[str, Any], what: str) -> dict[str, Any]:
    return _encoder(op, found).examine()


def _prepared(op: ops.Chat, found: Mapping[str, Any]) -> Callable[[Conversation], list[Array]]:
    encode = _encoder(op, found).with_habits(found["habits"])

    def fields_of(conversation: Conversation) -> list[Array]:
        ids, is_learnt = encode(conversation)
        # No token comes before the first, to foretell it.
        if not is_learnt[1 : op.max_length].any():
            where = f" in its first {op.max_length} tokens (max_length)" * bool(is_learnt[1:].any())
            raise BadSampleError(f"it has nothing to learn{where}")
        ids = ids[: op.max_length].astype(np.int32)
        labels = np.where(is_learnt[: op.max_length], ids.astype(np.int64), UNLEARNT)
        return [ids, labels, np.ones_like(ids)] if op.mask_field else [ids, labels]

    return fields_of


@dataclass(frozen=True)
class Converse(Step):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    field: str = dataclasses.field(repr=False)
    encoder: Callable[[], Callable[[Conversation], list[Array]]] = dataclasses.field(repr=False)

    @property
    def touches(self) -> set[str]:
        return {*self.inputs, *self.outputs}

    @property
    def ids_fields(self) -> list[str]:
        return [name for name in self.outputs if name.endswith("input_ids")]

    def run(self, sample: Sample, rng: Rng) -> None:
        record = _record({name: sample.pop(name) for name in self.inputs}, self.field)
        sides = conversations_in(record)
        if (len(sides) == 1) != ("input_ids" in self.outputs):
            is_or_not = "is not" if len(sides) == 1 else "is"
            raise BadSampleError(
                f"it {is_or_not} a preference pair, unlike the source's first samples"
            )
        arrays = [array for side in sides for array in self.encoder()(side)]
        if len(sides) == 2 and np.array_equal(arrays[0], arrays[len(arrays) // 2]):
            raise BadSampleError("its two sides are the same, as far as any max_length keeps them")
        sample.update(zip(self.outputs, arrays, strict=True))
