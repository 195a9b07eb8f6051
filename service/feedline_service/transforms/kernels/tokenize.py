"""The `tokenize` op."""

from functools import cache, partial
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample, unless_one_text
from feedline_service.media.tokenizer import fetch, library, load
from feedline_service.transforms.chain import Chain, Survey, kernel


@kernel(ops.Tokenize)
def tokenize(op: ops.Tokenize, chain: Chain) -> None:
    chain.require(op.field, unless_one_text)
    chain.notes.implementations.add(f"tokenizers {library().__version__}")
    table = chain.table(partial(_checked_tokenizer, op, chain.limits))
    # Loading takes a while, and the server plans this chain too but never runs it.
    tokenizer = cache(lambda: load(table["definition"], op.max_length))
    chain.notes.preparations.append(tokenizer)
    padded_length = None if op.pad_token is None else op.max_length

    def run(sample: Sample, _: Rng) -> None:
        ids = tokenizer().encode(sample[op.field], op.add_special_tokens)
        sample[op.field] = row = np.full(padded_length or len(ids), table["pad_id"], np.int32)
        row[: len(ids)] = ids
        if op.mask_field:
            sample[op.mask_field] = mask = np.zeros(len(row), np.int32)
            mask[: len(ids)] = 1

    names = filter(None, (op.field, op.mask_field))
    chain.add(run, dict.fromkeys(names, Field("array", "int32", (padded_length,))))


def _checked_tokenizer(op: ops.Tokenize, limits: Limits, survey: Survey) -> dict[str, Any]:
    tokenizer = load(definition := fetch(op.tokenizer, survey.read_file, limits))
    added = len(tokenizer.encode("", op.add_special_tokens))
    if op.max_length and op.max_length <= added:
        raise SpecError(
            f"max_length {op.max_length} leaves no room for text beside the {added} special tokens"
        )
    pad_id = 0 if op.pad_token is None else tokenizer.id_of(op.pad_token, "pad_token")
    return {"definition": definition, "pad_id": pad_id}
