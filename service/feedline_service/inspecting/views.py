"""Samples as a person would read them: small, and plain data."""

import base64
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any, cast

import numpy as np
from PIL import Image

from feedline._wire.tensors import Array
from feedline_service.core.discovery import import_all
from feedline_service.core.limits import Limits
from feedline_service.fields.field import IGNORED_CLASS, UNLEARNT, Field, Sample
from feedline_service.fields.kind import Kind, kind_of
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.masks import MASKS
from feedline_service.fields.kinds.nested import DICT, LIST, NULL, TUPLE, Nested
from feedline_service.fields.kinds.stretches import EXCERPT, SEGMENT
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import field_of
from feedline_service.inspecting.pictures import draw_picture
from feedline_service.inspecting.recordings import opening_of
from feedline_service.inspecting.sounds import Plot, SoundView, plot_sound
from feedline_service.inspecting.stages import Meaning, Stage
from feedline_service.inspecting.strips import ClipView, draw_strip
from feedline_service.inspecting.video_tables import Tables
from feedline_service.inspecting.videos import glimpse
from feedline_service.inspecting.wording import span

_MOST_TOKENS, _MOST_LETTERS, _MOST_NUMBERS = 1024, 2000, 12
_CAPTION_FIELDS, _CAPTION_LETTERS = ("caption", "text", "label", "labels"), 200
_MOST_PARTIAL, _MOST_DECODED = 16, 16_000
_MOST_PASSAGES, _PASSAGE_LETTERS = 64, 500
_PNG_URL = "data:image/png;base64,"


@dataclass(frozen=True)
class Token:
    text: str
    id: int | None
    is_partial: bool = False
    """It ends within a character, so its text is given with that of the next."""


@dataclass(frozen=True)
class Passage:
    text: str
    is_learnt: bool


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
    decoded: str | None = None
    """The text that those tokens' ids stand for."""
    passages: list[Passage] | None = None
    """If they have labels: all their text less padding, with the middle of long passages cut."""
    clip: ClipView | None = None
    """If the picture is a strip of frames."""
    problem: str | None = None
    """Why a video or a recording has no picture."""
    sound: SoundView | None = None
    """If the picture is a waveform or a spectrogram."""

    def image(self) -> Image.Image:
        png = base64.b64decode((self.picture or "").removeprefix(_PNG_URL))
        return Image.open(io.BytesIO(png))


def type_of(field: Field, value: Any = None) -> str:
    """Such as `uint8[?, ?, 3] hwc`. A value settles what the field leaves open."""
    if value is not None:
        kind = kind_of(value)
        layout = field.layout if kind.is_numbers else None
        field = Field(kind, kind.dtype_of(value), kind.shape_of(value), layout)
    sides = ", ".join("?" if side is None else str(side) for side in field.shape or ())
    is_open = field.kind and field.kind.is_numbers and not field.dtype
    name = "unknown" if is_open else field.type_name
    return name + (f"[{sides}]" if sides else "") + (f" {field.layout}" if field.layout else "")


@dataclass(frozen=True)
class Shown:
    """One field of a sample, and all that can help to show it."""

    name: str
    sample: Sample
    stage: Stage
    side: int

    def view(self, text: str, **more: Any) -> FieldView:
        field, value = self.stage.fields[self.name], self.sample[self.name]
        return FieldView(self.name, type_of(field, value), text, **more)


Viewer = Callable[[Any, Shown], FieldView]
_VIEWERS: dict[Kind, Viewer] = {}


def viewer(*kinds: Kind) -> Callable[[Viewer], None]:
    """Registers how previews show a kind's values."""
    return lambda function: _VIEWERS.update(dict.fromkeys(kinds, function))


def view_field(name: str, sample: Sample, stage: Stage, side: int) -> FieldView:
    import_all("feedline_service.inspecting")
    return _VIEWERS[kind_of(sample[name])](sample[name], Shown(name, sample, stage, side))


@viewer(ARRAY, MASKS)
def _view_numbers(value: Any, shown: Shown) -> FieldView:
    name, stage = shown.name, shown.stage
    field, meaning = stage.fields[name], stage.meanings[name]
    if plot := plot_sound(name, shown.sample, field, shown.side):
        return _view_plot(plot, shown)
    drawing = name, shown.sample, stage.fields, stage.meanings, shown.side
    if strip := draw_strip(*drawing):
        return shown.view(span(value), picture=_as_url(strip[0]), clip=strip[1])
    if picture := draw_picture(*drawing):
        return shown.view(span(value), picture=_as_url(picture))
    if field.role == "masks":
        return shown.view(f"{len(value)} masks")
    if meaning.spell and value.dtype.kind in "iu":
        ids = value.ravel()[:_MOST_TOKENS].tolist()
        tokens = list(_tokens(ids, meaning.spell))
        decoded = _cut(meaning.spell([n for n in ids if _is_token(n)]), _MOST_DECODED)
        return shown.view(
            _token_count(value.size),
            tokens=tokens,
            decoded=decoded,
            passages=_passages(value, shown, meaning.spell),
        )
    if field.fill == UNLEARNT:
        return shown.view(f"{np.count_nonzero(value != UNLEARNT):,} of {value.size:,} are learnt")
    if meaning.classes:
        return shown.view(_class_names(value, field, meaning), is_class=True)
    if field.role == "mask":
        return shown.view(f"values {_numbers(np.unique(value))}")
    return shown.view(_numbers(value))


def _view_plot(plot: Plot, shown: Shown) -> FieldView:
    return shown.view(plot.facts, picture=_as_url(plot.picture), sound=plot.sound)


def _as_url(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return _PNG_URL + base64.b64encode(file.getvalue()).decode()


def _passages(ids: Array, shown: Shown, spell: Callable[[list[int]], str]) -> list[Passage] | None:
    name, sample = shown.name.replace("input_ids", "labels"), shown.sample
    labels = shown.stage.fields.get(name)
    if not (
        labels and labels.fill == UNLEARNT and np.shape(sample[name]) == ids.shape == (ids.size,)
    ):
        return None
    is_real = np.asarray(sample.get("segment_ids", 1)) > 0
    count = np.count_nonzero(is_real) if is_real.shape == ids.shape else len(ids)
    pairs = zip(ids[:count].tolist(), (sample[name] != UNLEARNT).tolist(), strict=False)
    passages = []
    for is_learnt, run in islice(groupby(pairs, lambda pair: pair[1]), _MOST_PASSAGES):
        text, half = spell([n for n, _ in run if _is_token(n)]), _PASSAGE_LETTERS // 2
        short = f"{text[:half]} … {text[-half:]}" if len(text) > _PASSAGE_LETTERS else text
        passages.append(Passage(short, is_learnt))
    return passages


def _is_token(number: int) -> bool:
    return 0 <= number < 1 << 32


def _tokens(ids: list[int], spell: Callable[[list[int]], str]) -> Iterator[Token]:
    run: list[int] = []
    for token, following in zip(ids, [*ids[1:], -1], strict=False):
        run.append(token)
        text = spell(run) if _is_token(token) else ""
        if text.endswith("\ufffd") and _is_token(following) and len(run) < _MOST_PARTIAL:
            yield Token("", token, is_partial=True)
        else:
            yield Token(text[:_MOST_LETTERS], token)
            run = []


@viewer(TEXT)
def _view_text(value: str | list[str], shown: Shown) -> FieldView:
    if isinstance(value, str):
        return shown.view(_cut(value))
    tokens = [Token(word[:_MOST_LETTERS], None) for word in value[:_MOST_TOKENS]]
    return shown.view(_token_count(len(value)), tokens=tokens)


@viewer(BYTES)
def _view_bytes(value: Any, shown: Shown) -> FieldView:
    meaning = shown.stage.meanings[shown.name]
    if (meaning.tables or meaning.audio_limits) and not isinstance(value, list):
        return _view_video(value, shown) if meaning.tables else _view_recording(value, shown)
    return shown.view(f"{BYTES.bytes_of(value):,} bytes")


def _view_video(value: Any, shown: Shown) -> FieldView:
    seen = glimpse(value, shown.stage.meanings[shown.name].tables or Tables(Limits()), shown.side)
    if seen.strip is None:
        return shown.view(seen.facts, problem=seen.problem)
    return shown.view(seen.facts, picture=_as_url(seen.strip[0]), clip=seen.strip[1])


def _view_recording(value: Any, shown: Shown) -> FieldView:
    seen = opening_of(value, shown.stage.meanings[shown.name].audio_limits or Limits(), shown.side)
    if seen.plot is None:
        return shown.view(seen.facts, problem=seen.problem)
    return _view_plot(seen.plot, shown)


viewer(SEGMENT)(_view_recording)


@viewer(EXCERPT)
def _view_excerpt(value: Any, shown: Shown) -> FieldView:
    is_for_its_sound = shown.stage.meanings[shown.name].audio_limits
    return _view_recording(value, shown) if is_for_its_sound else _view_video(value, shown)


@viewer(NULL)
def _view_null(value: None, shown: Shown) -> FieldView:
    return shown.view("null")


@viewer(DICT, TUPLE, LIST)
def _view_nested(value: Any, shown: Shown) -> FieldView:
    """Its first members in short, and the first picture among them."""
    views = []
    for key, member in islice(cast(Nested, kind_of(value)).members(value).items(), _MOST_NUMBERS):
        fields, meanings = {str(key): field_of(member)}, {str(key): Meaning()}
        alone = replace(shown.stage, fields=fields, meanings=meanings)
        views.append(view_field(str(key), {str(key): member}, alone, shown.side))
    texts = (f"{each.name}: {each.type if each.picture else _spelt(each, ' ')}" for each in views)
    text = "; ".join(texts) + "; …" * (len(value) > _MOST_NUMBERS)
    drawn = ({"picture": each.picture, "clip": each.clip} for each in views if each.picture)
    return shown.view(_cut(f"({text})"), **next(drawn, {}))


def _cut(text: str, letters: int = _MOST_LETTERS) -> str:
    return text[:letters] + "…" * (len(text) > letters)


def _spelt(field: FieldView, between: str) -> str:
    return field.decoded or between.join(token.text for token in field.tokens or ()) or field.text


def caption_of(fields: Sequence[FieldView]) -> str:
    """What best says what a sample's picture shows."""
    others = [field for field in fields if not (field.picture or field.problem)]
    ranked = [
        *(field for field in others if field.is_class),
        *(field for name in _CAPTION_FIELDS for field in others if field.name == name),
        *(field for field in others if field.tokens),
        *others,
    ]
    return _spelt(ranked[0], "|")[:_CAPTION_LETTERS] if ranked else ""


def _token_count(count: int) -> str:
    return f"{count:,} tokens" + f", the first {_MOST_TOKENS:,} shown" * (count > _MOST_TOKENS)


def _numbers(values: Array) -> str:
    first = values.ravel()[:_MOST_NUMBERS].tolist()
    words = (f"{each:.4g}" if isinstance(each, float) else json.dumps(each) for each in first)
    return ", ".join(words) + ", …" * (values.size > _MOST_NUMBERS)


def _class_names(labels: Array, field: Field, meaning: Meaning) -> str:
    def named(label: Any) -> str:
        return (meaning.classes or {}).get(label, str(label))

    if meaning.is_multi_hot and np.isin(labels, (0, 1)).all():
        labels = np.flatnonzero(labels)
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
