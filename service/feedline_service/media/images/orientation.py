"""EXIF orientation: how stored pixels turn into the upright picture."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from feedline._wire.tensors import Array


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, pixels: Array) -> Array:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


class Orientation(NamedTuple):
    """The flips apply to the stored pixels, before the transposition."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False

    @property
    def inverse(self) -> "Orientation":
        return Orientation(self.flip_columns, self.flip_rows, True) if self.transpose else self

    def upright(self, stored: Array) -> Array:
        flipped = stored[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
        return np.ascontiguousarray(flipped.swapaxes(0, 1) if self.transpose else flipped)

    def stored_window(self, upright: Window, stored_height: int, stored_width: int) -> Window:
        top, left, height, width = upright
        if self.transpose:
            top, left, height, width = left, top, width, height
        return Window(
            stored_height - top - height if self.flip_rows else top,
            stored_width - left - width if self.flip_columns else left,
            height,
            width,
        )


AS_STORED = Orientation()
_BY_TAG = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transpose=True),
    6: Orientation(flip_rows=True, transpose=True),
    7: Orientation(flip_rows=True, flip_columns=True, transpose=True),
    8: Orientation(flip_columns=True, transpose=True),
}


def read_orientation(exif: bytes | None) -> Orientation:
    return orientation_in(lambda: _parsed(exif)) if exif else AS_STORED


def _parsed(exif: bytes) -> Image.Exif:
    tags = Image.Exif()
    tags.load(exif)
    return tags


def orientation_in(read_tags: Callable[[], Image.Exif]) -> Orientation:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _BY_TAG.get(read_tags().get(ExifTags.Base.Orientation, 1), AS_STORED)
    except Exception:  # Cameras write broken EXIF around good pictures.
        return AS_STORED
