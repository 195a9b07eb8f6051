"""Ops on text and sequences."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import TEXT, unless_one_text
from feedline_service.fields.padding import check_fill
from feedline_service.transforms.chain import Chain, Survey, kernel
from feedline_service.transforms.steps import OnField


@kernel(ops.Split)
def split(op: ops.Split, chain: Chain) -> None:
    chain.require(op.field, unless_one_text)
    chain.add_map(op.field, Field(TEXT, shape=(None,)), str.split, op.separator)


@kernel(ops.Lookup, surveys=True)
def lookup(op: ops.Lookup, chain: Chain) -> None:
    field = chain.text(op.field)
    tokens = chain.vocabulary(lambda survey: _vocabulary(op.vocabulary, op.field, survey))
    ids = {token: number for number, token in enumerate(tokens)}
    if op.unknown_token is not None and op.unknown_token not in ids:
        raise SpecError(
            f"add the unknown_token {op.unknown_token!r} to the vocabulary's special_tokens"
        )
    unknown = None if op.unknown_token is None else ids[op.unknown_token]

    chain.notes.about.setdefault("vocabularies", {})[op.field] = tokens
    on = field.on if field.role == "instances" else None
    chain.add(LookUp(op.field, ids, unknown), {op.field: Field(ARRAY, "int32", field.shape, on=on)})


@dataclass(frozen=True)
class LookUp(OnField):
    ids: dict[str, int]
    unknown: int | None

    def run(self, sample: Sample, rng: Rng) -> None:
        text = sample[self.field]
        ids = self._id_of(text) if isinstance(text, str) else list(map(self._id_of, text))
        sample[self.field] = np.array(ids, np.int32)

    def _id_of(self, token: str | None) -> int:
        if token is None:
            raise BadSampleError(f"{self.field!r} holds a null")
        if (found := self.ids.get(token, self.unknown)) is None:
            raise BadSampleError(
                f"{token!r} is not in the vocabulary; set unknown_token to allow it"
            )
        return found


def _vocabulary(spec: ops.Vocabulary, name: str, survey: Survey) -> list[str]:
    if spec.tokens is not None:
        words = list(spec.tokens)
    elif spec.file:
        words = _read_tokens(survey.read_file(spec.file), spec)
    else:
        counts: Counter[str] = Counter()
        for text in survey.values(name, spec.source):
            if isinstance(text, str) or None not in text:
                counts.update([text] if isinstance(text, str) else text)
        low, high = spec.freq_range
        words = [w for w, n in counts.items() if (low or 0) <= n and (high is None or n <= high)]
        words = sorted(words, key=lambda word: (-counts[word], word))[: spec.top_k]
    tokens = (
        [*spec.special_tokens, *words] if spec.special_first else [*words, *spec.special_tokens]
    )
    for token, count in Counter(tokens).most_common(1):
        if count > 1:
            raise SpecError(
                f"{token!r} would be in the vocabulary twice; is it also a special token?"
            )
    return tokens


def _read_tokens(file: bytes, spec: ops.Vocabulary) -> list[str]:
    try:
        lines = [line.decode("utf-8-sig") for line in file.splitlines()]
    except UnicodeDecodeError as error:
        raise SpecError(f"{spec.file} is not UTF-8 ({error.reason}); save it as UTF-8") from None
    if spec.delimiter and not any(spec.delimiter in line for line in lines):
        raise SpecError(f"{spec.file} has no line with the delimiter {spec.delimiter!r}")
    tokens = (line.partition(spec.delimiter)[0] if spec.delimiter else line for line in lines)
    return [token for token in (token.strip(" \t") for token in tokens) if token]


@kernel(ops.PadEnd)
def pad_end(op: ops.PadEnd, chain: Chain) -> None:
    chain.plain(op.field)
    field = chain.require(op.field, _unless_flat)
    if field.shape == ():
        return
    if op.fill is None and field.fill is not None:
        op = op._with(fill=field.fill)
    if field.shape is not None and len(field.shape) != len(op.shape):
        raise SpecError(f"shape has {len(op.shape)} axes, but {op.field!r} has {len(field.shape)}")
    if op.fill is not None and field.kind and isinstance(op.fill, str) != field.is_strings:
        raise SpecError(f"the fill {op.fill!r} does not suit the {field.kind} in {op.field!r}")
    if field.dtype and not isinstance(op.fill, str):
        check_fill(op.fill or 0, field.dtype, op.field)

    old = field.shape
    new = old and tuple(o if n is None else n for o, n in zip(old, op.shape, strict=True))
    chain.add_map(op.field, replace(field, shape=new), _pad_end, op, chain.origin.label)


def _unless_flat(field: Field) -> str | None:
    is_flat = field.kind and (field.kind.is_numbers or field.is_strings)
    return None if is_flat else f"is a {field.kind}, not an array or strings"


def _pad_end(value: Any, op: ops.PadEnd, label: str) -> Any:
    old_shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    if not old_shape:
        return value
    if len(old_shape) != len(op.shape):
        raise SpecError(f"{label}: shape has {len(op.shape)} axes, not {len(old_shape)}")
    shape = [old if new is None else new for old, new in zip(old_shape, op.shape, strict=True)]
    if isinstance(value, list):
        return type(value)([*value, *[op.fill or ""] * (shape[0] - len(value))][: shape[0]])
    padded = np.full(shape, op.fill or 0, value.dtype)
    kept = tuple(slice(min(sides)) for sides in zip(old_shape, shape, strict=True))
    padded[kept] = value[kept]
    return padded
