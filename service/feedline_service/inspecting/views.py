"""Samples as a person would read them: small, and plain data."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.fields.field import IGNORED_CLASS, Field, Sample
from feedline_service.inspecting.pictures import draw_picture
from feedline_service.inspecting.stages import Meaning, Stage

_MOST_TOKENS, _MOST_LETTERS, _MOST_NUMBERS = 1024, 2000, 12
_CAPTION_FIELDS, _CAPTION_LETTERS = ("caption", "text", "label", "labels"), 200
_PNG_URL = "data:image/png;base64,"


@dataclass(frozen=True)
class Token:
    text: str
    id: int | None


@dataclass(frozen=True)
class FieldView:
    name: str
    type: str
    text: str
    """The value in short: a class's name, the start of a text, or an image's range."""
    is_class: bool = False
    picture: str | None = None
    """A PNG, as a data URL."""
    tokens: list[Token] | None = None

    def png(self) -> bytes:
        return base64.b64decode((self.picture or "").removeprefix(_PNG_URL))


def type_of(field: Field, value: Any = None) -> str:
    """Such as `uint8[?, ?, 3] hwc`. A value settles what the field leaves open."""
    if hasattr(value, "shape"):
        dtype = str(getattr(value, "dtype", field.dtype))
        field = replace(field, dtype=dtype, shape=value.shape)
    elif value is not None:
        listed = isinstance(value, list)
        is_bytes = isinstance(value[0] if listed and value else value, bytes)
        field = Field("bytes" if is_bytes else "text", shape=(len(value),) if listed else ())
    sides = ", ".join("?" if side is None else str(side) for side in field.shape or ())
    name = (field.kind if field.is_strings else field.dtype) or "unknown"
    return name + (f"[{sides}]" if sides else "") + (f" {field.layout}" if field.layout else "")


def view_field(name: str, sample: Sample, stage: Stage, side: int) -> FieldView:
    value, field, meaning = sample[name], stage.fields[name], stage.meanings[name]
    view = FieldView(name, type_of(field, value), "")
    if picture := draw_picture(name, sample, stage.fields, stage.meanings, side):
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)
        url = _PNG_URL + base64.b64encode(file.getvalue()).decode()
        return replace(view, text=_range(value), picture=url)
    if isinstance(value, str):
        return replace(view, text=value[:_MOST_LETTERS] + "…" * (len(value) > _MOST_LETTERS))
    if isinstance(value, bytes):
        return replace(view, text=f"{len(value):,} bytes")
    if isinstance(value, list):
        if value and isinstance(value[0], bytes):
            return replace(view, text=f"{sum(map(len, value)):,} bytes")
        tokens = [Token(word[:_MOST_LETTERS], None) for word in value[:_MOST_TOKENS]]
        return replace(view, text=_token_count(len(value)), tokens=tokens)
    if field.role == "masks":
        return replace(view, text=f"{len(value)} masks")
    if meaning.spell and value.dtype.kind in "iu":
        ids = value.ravel()[:_MOST_TOKENS].tolist()
        tokens = [
            Token(meaning.spell(n)[:_MOST_LETTERS] if 0 <= n < 1 << 32 else "", n) for n in ids
        ]
        return replace(view, text=_token_count(value.size), tokens=tokens)
    if meaning.classes:
        return replace(view, text=_class_names(value, field, meaning), is_class=True)
    return replace(view, text=_numbers(value))


def caption_of(fields: Sequence[FieldView]) -> str:
    """What best says what a sample's picture shows."""
    others = [field for field in fields if not field.picture]
    ranked = [
        *(field for field in others if field.is_class),
        *(field for name in _CAPTION_FIELDS for field in others if field.name == name),
        *(field for field in others if field.tokens),
        *others,
    ]
    if not ranked:
        return ""
    spelt = "|".join(token.text for token in ranked[0].tokens or ())
    return (spelt or ranked[0].text)[:_CAPTION_LETTERS]


def _token_count(count: int) -> str:
    return f"{count:,} tokens" + f", the first {_MOST_TOKENS:,} shown" * (count > _MOST_TOKENS)


def _range(values: Array) -> str:
    return f"{float(values.min()):.4g} to {float(values.max()):.4g}"


def _numbers(values: Array) -> str:
    first = values.ravel()[:_MOST_NUMBERS].tolist()
    words = (f"{each:.4g}" if isinstance(each, float) else json.dumps(each) for each in first)
    return ", ".join(words) + ", …" * (values.size > _MOST_NUMBERS)


def _class_names(labels: Array, field: Field, meaning: Meaning) -> str:
    def named(label: Any) -> str:
        return (meaning.classes or {}).get(label, str(label))

    if labels.dtype.kind == "f" and labels.ndim == 1 and not field.role:  # Weights, as `mix` gives.
        heaviest = (each for each in np.argsort(-labels)[:3].tolist() if labels[each] > 0)
        return " + ".join(f"{named(each)} {labels[each]:.0%}" for each in heaviest)
    if field.role == "mask":
        labels = np.setdiff1d(labels, [0, IGNORED_CLASS])
    found, counts = (
        each[:_MOST_NUMBERS].tolist() for each in np.unique(labels, return_counts=True)
    )
    return ", ".join(
        named(label) + f" ({count})" * (count > 1)
        for label, count in zip(found, counts, strict=True)
    )
