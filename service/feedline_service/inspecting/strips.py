"""A clip as one picture: a row of evenly picked frames, and a row for each of several clips."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from feedline._wire.tensors import Array
from feedline_service.fields.field import CHANNEL_AXIS, Field, Fields, Sample
from feedline_service.inspecting.pictures import LEAST_SIDE, thinned, thumbnails
from feedline_service.inspecting.stages import Meaning
from feedline_service.inspecting.wording import counted

SHRINKING = 2
"""How many times shorter a frame's side is than that of a picture in its place."""
_MOST_COLUMNS, _MOST_ROWS, _MOST_CELLS = 16, 4, 32
_MOST_CHANNELS = 4
_FIXED_RATE = 8
_LONGEST_SECONDS = 2.0  # A frame that stayed for longer would not seem to play at all.


@dataclass(frozen=True)
class ClipView:
    """The field's picture is a grid of equal frames, with a row for each clip."""

    columns: int
    rows: int
    width: int
    height: int
    """Both are one frame's, in that picture."""
    seconds: float
    """For which each of those frames is on show when it plays."""
    summary: str
    """Such as `16 of 300 frames`."""
    pace: str
    """Whether that is the real pace, in words."""
    is_undecoded: bool = False
    """The field is still a video, and these are frames from all over it."""

    def frames_in(self, picture: Image.Image) -> Iterator[Image.Image]:
        width, height = self.width, self.height
        for row, column in np.ndindex(self.rows, self.columns):
            yield picture.crop(
                (column * width, row * height, (column + 1) * width, (row + 1) * height)
            )


Strip = tuple[Image.Image, ClipView]


def evenly(count: int, most: int) -> Array:
    """No more than `most` of so many, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def draw_strip(
    name: str, sample: Sample, fields: Fields, meanings: Mapping[str, Meaning], side: int
) -> Strip | None:
    """None if the field is no clip. `side` is what a picture in its place would have."""
    if (clips := _as_clips(sample[name], fields[name])) is None:
        return None
    count, length, height, width, _ = clips.shape
    rows, side = evenly(count, _MOST_ROWS), side // SHRINKING
    columns = evenly(length, min(_MOST_COLUMNS, _MOST_CELLS // len(rows)))
    picked = np.stack([thinned(clips[row, at], side) for row in rows for at in columns])
    frames = thumbnails(picked, (height, width), fields[name], meanings[name], side)
    seconds = _seconds_apart(meanings[name], sample, count * length)
    return joined(frames, len(rows), (count, length), seconds and seconds * length)


def joined(
    frames: Sequence[Image.Image], rows: int, whole: tuple[int, int], duration: float | None
) -> Strip:
    """`whole` is how many clips and frames they were picked from. `duration` is one clip's."""
    columns, (width, height) = len(frames) // rows, frames[0].size
    picture = Image.new("RGB", (columns * width, rows * height))
    for place, frame in enumerate(frames):
        picture.paste(frame, (place % columns * width, place // columns * height))
    summary = _share(columns, whole[1], "frame")
    if whole[0] > 1:
        summary = f"{_share(rows, whole[0], 'clip')}, each with {summary}"
    if duration and duration / columns <= _LONGEST_SECONDS:
        seconds, pace = duration / columns, "at its real pace"
    else:
        seconds, pace = 1 / _FIXED_RATE, f"at a fixed {_FIXED_RATE} frames a second"
    return picture, ClipView(columns, rows, width, height, seconds, summary, pace)


def _share(shown: int, count: int, noun: str) -> str:
    return f"{shown} of " * (shown < count) + counted(count, noun)


def _as_clips(value: Any, field: Field) -> Array | None:
    """A view that is [K, T, H, W, C]. Users' code may have moved or dropped axes unannounced."""
    if not isinstance(value, np.ndarray) or field.role or not value.size:
        return None
    if value.ndim == 3 and field.clip_axes and min(value.shape[::2]) > _MOST_CHANNELS:
        return value[None, ..., None]
    if value.ndim not in (4, 5):
        return None
    if field.layout and value.shape[field.channel_axis] <= _MOST_CHANNELS:
        axis: int | None = field.channel_axis
    else:
        axis = _likely_channel_axis(value.shape)
    if axis is None:
        # More channels than a picture has, such as optical flow beside the colours.
        if not (field.layout and field.clip_axes):
            return None
        axis = field.channel_axis
    clips = np.moveaxis(value, axis, -1)
    return clips if clips.ndim == 5 else clips[None]


def _likely_channel_axis(shape: tuple[int, ...]) -> int | None:
    for channels in (3, 1):
        for axis in sorted(CHANNEL_AXIS.values(), reverse=True):
            if shape[axis] == channels and min(np.delete(shape, axis)[-2:]) >= LEAST_SIDE:
                return axis
    return None


def _seconds_apart(meaning: Meaning, sample: Sample, frames: int) -> float | None:
    if meaning.fps:
        return 1 / meaning.fps
    times = sample.get(meaning.times_field or "")
    if not (isinstance(times, np.ndarray) and times.ndim and times.size == frames):
        return None
    # A short video's last frame repeats, or its first comes again.
    gaps = np.diff(times.astype(np.float64))
    return float(gaps[gaps > 0].mean()) if (gaps > 0).any() else None
