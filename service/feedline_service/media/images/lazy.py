"""Images whose size is known but whose pixels wait, so that only those that are kept are made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.images.jpeg import SCALES, Jpeg
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import Resampler, Size


@dataclass(slots=True)
class _Undecoded:
    whole: Jpeg
    part: Window
    may_reduce: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.part.height, self.part.width, self.whole.shape[2]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def compute(self) -> Array:
        return self.whole.decode_window(self.part)

    def reduced_towards(self, height: int, width: int) -> "_Undecoded":
        """As small as the decoder can make it without going below this size."""
        for scale in SCALES:
            part = self.whole.reduced_window(self.part, scale)
            if part.height >= height and part.width >= width:
                return _Undecoded(self.whole.reduced(scale), part, may_reduce=False)
        return self


@dataclass(slots=True)
class _Resized:
    source: _Undecoded | Array
    size: Size
    resampler: Resampler
    part: Window

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.part.height, self.part.width, self.source.shape[2]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def compute(self) -> Array:
        if self.part[2:] == self.size:
            return self.resampler.resize(pixels_of(self.source), *self.size)
        sizes = (self.source.shape[0], self.source.shape[1]), self.size
        needed = cropped(self.source, self.resampler.needed_window(*sizes, self.part))
        return self.resampler.resize_part(pixels_of(needed), *sizes, self.part)


Lazy = _Undecoded | _Resized


def undecoded(jpeg: Jpeg, *, may_reduce: bool) -> Lazy:
    return _Undecoded(jpeg, Window(0, 0, *jpeg.shape[:2]), may_reduce)


def cropped(image: Lazy | Array, window: Window) -> Lazy | Array:
    if isinstance(image, np.ndarray):
        return window.of(image)
    top, left, height, width = window
    part = Window(image.part.top + top, image.part.left + left, height, width)
    if isinstance(image, _Undecoded):
        return _Undecoded(image.whole, part, image.may_reduce)
    return _Resized(image.source, image.size, image.resampler, part)


def resized(image: Lazy | Array, height: int, width: int, resampler: Resampler) -> Lazy:
    if isinstance(image, _Resized):
        image = image.compute()
    elif isinstance(image, _Undecoded) and image.may_reduce:
        image = image.reduced_towards(height, width)
    return _Resized(image, (height, width), resampler, Window(0, 0, height, width))


def pixels_of(image: Lazy | Array) -> Array:
    return image if isinstance(image, np.ndarray) else image.compute()
