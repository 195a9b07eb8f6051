"""A trainer's batch as a contact sheet. Its pipeline's description says how to read it."""

import base64
import contextlib
import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from PIL import Image

from feedline._batch import Batch, sample_of
from feedline._errors import SpecError
from feedline._specs.field_spec import Role
from feedline._wire.nested import map_leaves
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.sound import Sound
from feedline_service.fields.values import field_of, is_tensor
from feedline_service.inspecting.contact_sheet import clips_in, contact_sheet, draw_sheet, sounds_in
from feedline_service.inspecting.playing import as_webp, playing_sheet
from feedline_service.inspecting.previews import (
    TILE_SIDE,
    BatchView,
    SampleView,
    SkippedView,
    as_held,
)
from feedline_service.inspecting.stages import (
    AUDIO_FIELD,
    CLASS_FIELDS,
    VIDEO_FIELD,
    Meaning,
    Stage,
    words_of,
)
from feedline_service.inspecting.video_tables import Tables
from feedline_service.inspecting.views import caption_of, view_field
from feedline_service.transforms.kernels.detection import ConvertBoxes

_Document = Mapping[str, Any]
_OWN_FIELDS = {"convert_boxes": "boxes", "decode_video": VIDEO_FIELD, "decode_audio": AUDIO_FIELD}
_ROWS, _COLUMNS = 16, 4  # As wide as a notebook's cell, and no burden to its file.
# Where motion is unwanted, or the notebook is not trusted with <source>, the strips alone are left.
_PLAYER = (
    '<picture><source media="(prefers-reduced-motion: no-preference)" srcset="{playing}">'
    '<img src="{blank}" alt="" style="display: block; max-width: 100%"></picture>'
)
_SHEET = '<img src="{}" alt="The batch, row by row" style="display: block; max-width: 100%">'
_AUDIO = (
    '<div style="display: flex; gap: 1em; align-items: center; margin-top: 4px">'
    '<audio controls src="{wav}" style="flex: none; height: 32px"></audio><span>{text}</span></div>'
)
_MOST_WAV_LETTERS = 4 << 20


def draw(batch: Batch, description: _Document) -> bytes | None:
    """A PNG file of its first rows as they are now, or None if there is nothing to show."""
    view = _view(batch, description)
    return contact_sheet(view, _COLUMNS) if view else None


def bundle(batch: Batch, description: _Document) -> dict[str, str]:
    """By media type: that picture and, if there are clips or sounds, HTML that plays them."""
    if (view := _view(batch, description)) is None:
        return {}
    forms = {"image/png": base64.b64encode(contact_sheet(view, _COLUMNS)).decode()}
    above, below = _clip_player(view), "".join(_sound_players(view))
    if above or below:
        sheet = _SHEET.format(_as_url(as_webp(draw_sheet(view, _COLUMNS))))
        forms["text/html"] = above + sheet + below
    return forms


def _clip_player(view: BatchView) -> str:
    if not clips_in(view):
        return ""
    blank = as_webp(Image.new("RGBA", (1, 1)))
    return _PLAYER.format(playing=_as_url(playing_sheet(view)), blank=_as_url(blank))


def _sound_players(view: BatchView) -> Iterator[str]:
    sounds, letters = sounds_in(view), 0
    for count, (sample, field, sound) in enumerate(sounds):
        if (letters := letters + len(sound.wav or "")) > _MOST_WAV_LETTERS:
            yield f"<p>The other {len(sounds) - count} have no player, to keep this file small.</p>"
            return
        note = f" ({sound.unplayed})" * bool(sound.unplayed)
        text = f"#{sample.id} {field.name}{note}: {sample.caption}"
        yield _AUDIO.format(wav=sound.wav, text=html.escape(text))


def _as_url(webp: bytes) -> str:
    return "data:image/webp;base64," + base64.b64encode(webp).decode()


def _view(batch: Batch, description: _Document) -> BatchView | None:
    ids, valid = batch.ids.tolist(), batch.valid.tolist()
    history: dict[str, list[_Document]] = {}
    _follow(description.get("spec", {}).get("transforms", ()), history, "image")
    views = []
    for row, sample_id in enumerate(ids[:_ROWS]):
        sample = _sample_at(batch, row)
        stage = _stage_of(sample, description, history)
        if fields := [view_field(name, sample, stage, TILE_SIDE) for name in sample]:
            position = row if valid[row] else None
            views.append(SampleView(row, sample_id, "", position, caption_of(fields), fields))
    skipped = [SkippedView(**vars(bad), position=None) for bad in batch.skipped]
    return BatchView(batch.epoch, batch.step, 0, len(ids), views, skipped) if views else None


def _sample_at(batch: Batch, row: int) -> Sample:
    sample = {}
    for name, field in batch.items():
        # The trainer may have added something that is no field, such as a loss.
        with contextlib.suppress(LookupError, TypeError, SpecError):
            value = sample_of(field, batch.shapes.get(name), row)
            sample[name] = as_held(map_leaves(_in_numpys_types, value))
    return sample


def _in_numpys_types(value: Any) -> Any:
    return value.float() if is_tensor(value) and value.is_floating_point() else value


def _follow(ops: Sequence[_Document], history: dict[str, list[_Document]], usual: str) -> None:
    """Notes, under each field's last name, the ops that it has been through."""
    for op in ops:
        name = op.get("field") or _OWN_FIELDS.get(op["op"]) or _default_image(history, usual)
        if op["op"] == "compose":
            _follow(op.get("transforms", ()), history, name)
        elif op["op"] == "views":
            history.update(dict.fromkeys(op["views"], history.get(name, [])))
            for view, chain in op["views"].items():
                _follow(chain, history, view)
        elif op["op"] == "rename":
            history.update({new: history.pop(old, []) for old, new in op["fields"].items()})
        else:
            history[name] = [*history.get(name, ()), op]


def _default_image(history: Mapping[str, Sequence[_Document]], usual: str) -> str:
    """With no field `image` so far, ops work on the one clip."""
    if usual != "image" or "image" in history:
        return usual
    clips = [name for name, ops in history.items() if _named(ops, "decode_video")]
    return clips[0] if len(clips) == 1 else "image"


def _stage_of(
    sample: Sample, description: _Document, history: Mapping[str, Sequence[_Document]]
) -> Stage:
    described = description.get("fields", {})
    fields = {
        name: _field_of(value, described.get(name, {}), history.get(name, ()))
        for name, value in sample.items()
    }
    # A description does not say which image an annotation lies on, so that must be beyond doubt.
    images = [
        name for name, field in fields.items() if len(field.shape or ()) == 3 and not field.role
    ]
    image = "image" if "image" in sample else images[0] if len(images) == 1 else None
    fields = {name: replace(field, on=field.role and image) for name, field in fields.items()}
    meanings = {
        name: _meaning_of(name, field, description, history.get(name, ()))
        for name, field in fields.items()
    }
    return Stage("", "", {}, (), fields, meanings)


def _field_of(value: Any, described: _Document, ops: Sequence[_Document]) -> Field:
    field, kind, sides = field_of(value), described.get("kind"), described.get("shape") or ()
    # The trainer, or an op of its own, may have moved the axes.
    has_that_layout = len(sides) == len(field.shape or ()) and all(
        side in (None, found) for side, found in zip(sides, field.shape or (), strict=True)
    )
    role: Any = kind if kind in get_args(Role) else None
    role = "converted" if _named(ops, "convert_boxes") else role
    color = next((op.get("mode") for op in _named(ops, "decode")), None)
    layout = described.get("layout") if has_that_layout else None
    if has_that_layout or not sides:
        field = replace(field, sound=_sound_of(described, ops))
    # With no shape, it is judged as what a user's op has made.
    field = replace(field, shape=None) if field.sound and not sides else field
    return replace(field, role=role, color=color, layout=layout)


def _sound_of(described: _Document, ops: Sequence[_Document]) -> Sound | None:
    if spectrogram := described.get("spectrogram"):
        return Sound(spectrogram["sample_rate"], spectrogram["hop"], spectrogram["time_axis"])
    if rate := described.get("sample_rate"):
        return Sound(rate)
    # Each file keeps its own rate, which only a `rate_field` brings to the trainer.
    return next((Sound(op.get("rate_field") or "") for op in _named(ops, "decode_audio")), None)


def _meaning_of(
    name: str, field: Field, description: _Document, ops: Sequence[_Document]
) -> Meaning:
    for op in _named(ops, "convert_boxes"):
        image = field.on if op.get("normalized") else None
        return Meaning(conversion=ConvertBoxes(name, op["format"], image))
    if vocabulary := description.get("vocabularies", {}).get(name):
        return words_of(vocabulary)
    if name in CLASS_FIELDS or field.role == "mask":
        return Meaning({label: text for text, label in description.get("classes", {}).items()})
    decoding = next(iter(_named(ops, "decode_video")), {})
    return Meaning(
        audio_limits=Limits() if name == AUDIO_FIELD else None,
        arithmetic=tuple(_named(ops, "normalize")),
        tables=Tables(Limits()) if name == VIDEO_FIELD else None,
        fps=decoding.get("fps"),
        times_field=decoding.get("times_field"),
    )


def _named(ops: Sequence[_Document], name: str) -> list[_Document]:
    return [op for op in ops if op["op"] == name]
