"""The `tokenize` op."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import unless_one_text
from feedline_service.media.tokenizer import Tokenizer, fetch, library, load
from feedline_service.transforms.chain import Chain, Survey, kernel
from feedline_service.transforms.steps import OnField


@kernel(ops.Tokenize, surveys=True)
def tokenize(op: ops.Tokenize, chain: Chain) -> None:
    chain.require(op.field, unless_one_text)
    chain.notes.implementations.add(f"tokenizers {library().__version__}")
    found = chain.vocabulary(partial(_checked_tokenizer, op, chain.limits))
    # Loading takes a while, and the server plans this chain too but never runs it.
    tokenizer = cache(partial(load, found["definition"], op.max_length))
    chain.notes.preparations.append(tokenizer)
    length = None if op.pad_token is None else op.max_length
    step = Encode(
        op.field, tokenizer, op.add_special_tokens, length, found["pad_id"], op.mask_field
    )
    names = filter(None, (op.field, op.mask_field))
    chain.add(step, dict.fromkeys(names, Field(ARRAY, "int32", (length,))))


@dataclass(frozen=True)
class Encode(OnField):
    tokenizer: Callable[[], Tokenizer] = dataclasses.field(repr=False)
    add_special_tokens: bool
    padded_length: int | None
    pad_id: int
    mask_field: str | None

    @property
    def touches(self) -> set[str]:
        return {self.field, self.mask_field or self.field}

    def run(self, sample: Sample, rng: Rng) -> None:
        ids = self.tokenizer().encode(sample[self.field], self.add_special_tokens)
        sample[self.field] = row = np.full(self.padded_length or len(ids), self.pad_id, np.int32)
        row[: len(ids)] = ids
        if self.mask_field:
            sample[self.mask_field] = mask = np.zeros(len(row), np.int32)
            mask[: len(ids)] = 1


def _checked_tokenizer(op: ops.Tokenize, limits: Limits, survey: Survey) -> dict[str, Any]:
    tokenizer = load(definition := fetch(op.tokenizer, survey.read_file, limits))
    added = len(tokenizer.encode("", op.add_special_tokens))
    if op.max_length and op.max_length <= added:
        raise SpecError(
            f"max_length {op.max_length} leaves no room for text beside the {added} special tokens"
        )
    pad_id = 0 if op.pad_token is None else tokenizer.id_of(op.pad_token, "pad_token")
    return {"definition": definition, "pad_id": pad_id}
