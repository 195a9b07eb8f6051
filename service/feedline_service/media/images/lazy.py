"""Images whose size is known but whose pixels wait, so that only those that are kept are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.images.jpeg import SCALES, Jpeg
from feedline_service.media.images.native import NativeCall
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import Resampler, Size


class Decodable(Protocol):
    """A JPEG, or a video's picture."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    def decode_window(self, window: Window) -> Array: ...


@dataclass(slots=True)
class _Undecoded:
    whole: Decodable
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
        assert isinstance(self.whole, Jpeg)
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
    is_mirrored: bool = False
    """Left to right, once the part is cut out."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.part.height, self.part.width, self.source.shape[2]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def compute(self) -> Array:
        return self._from(pixels_of(cropped(self.source, self._needed_window)))

    def write_into(self, target: Array) -> None:
        needed = pixels_of(cropped(self.source, window := self._needed_window))
        if not ((resize := self._resize_call(needed, window, target)) and resize()):
            copy_pixels(self._from(needed), target)

    def calls(self, target: Array, scratch: Array) -> Sequence[NativeCall]:
        if not (isinstance(self.source, _Undecoded) and (jpeg := _jpeg_of(self))):
            return ()
        window, (top, left, _, _) = self._needed_window, self.source.part
        if math.prod(shape := (window.height, window.width, jpeg.shape[2])) > len(scratch):
            return ()
        needed: Array = np.ndarray(shape, np.uint8, scratch)
        if not (resize := self._resize_call(needed, window, target)):
            return ()
        decode = jpeg.window_call(Window(top + window.top, left + window.left, *window[2:]), needed)
        return (decode, resize) if decode else ()

    def _resize_call(self, needed: Array, window: Window, target: Array) -> NativeCall | None:
        if (old := self._old_size) == self.size:
            return None
        job = target, needed, window[:2], old, self.size, self.part
        return self.resampler.call(*job, is_mirrored=self.is_mirrored)

    @property
    def _old_size(self) -> Size:
        height, width, _ = self.source.shape
        return height, width

    @property
    def _needed_window(self) -> Window:
        if self.part[2:] == self.size:
            return Window(0, 0, *self._old_size)
        return self.resampler.needed_window(self._old_size, self.size, self.part)

    def _from(self, needed: Array) -> Array:
        if self.part[2:] == self.size:
            pixels = self.resampler.resize(needed, *self.size)
        else:
            pixels = self.resampler.resize_part(needed, self._old_size, self.size, self.part)
        return _flip(pixels, 1) if self.is_mirrored else pixels


Lazy = _Undecoded | _Resized


def undecoded(whole: Decodable, *, may_reduce: bool = False) -> Lazy:
    return _Undecoded(whole, Window(0, 0, *whole.shape[:2]), may_reduce)


def _jpeg_of(image: Lazy | Array) -> Jpeg | None:
    source = image.source if isinstance(image, _Resized) else None
    return source.whole if isinstance(source, _Undecoded) and type(source.whole) is Jpeg else None


def cropped(image: Lazy | Array, window: Window) -> Lazy | Array:
    if isinstance(image, np.ndarray):
        return window.of(image)
    top, left, height, width = window
    if isinstance(image, _Resized) and image.is_mirrored:
        left = image.part.width - left - width
    part = Window(image.part.top + top, image.part.left + left, height, width)
    if isinstance(image, _Undecoded):
        return _Undecoded(image.whole, part, image.may_reduce)
    return _Resized(image.source, image.size, image.resampler, part, image.is_mirrored)


def flipped(image: Lazy | Array, axis: int) -> Lazy | Array:
    if isinstance(image, _Resized) and axis == 1:
        return _Resized(
            image.source, image.size, image.resampler, image.part, not image.is_mirrored
        )
    return _flip(pixels_of(image), axis)


def _flip(pixels: Array, axis: int) -> Array:
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:  # Ten times NumPy's speed.
        return cv2.flip(pixels, axis)
    return np.flip(pixels, axis)


def resized(image: Lazy | Array, height: int, width: int, resampler: Resampler) -> Lazy:
    if isinstance(image, _Resized):
        image = image.compute()
    elif isinstance(image, _Undecoded) and image.may_reduce:
        image = image.reduced_towards(height, width)
    return _Resized(image, (height, width), resampler, Window(0, 0, height, width))


def pixels_of(image: Lazy | Array) -> Array:
    return image if isinstance(image, np.ndarray) else image.compute()


def held_bytes(image: Lazy | Array) -> int:
    """Of the pixels that it keeps alive, and that making its own would let go."""
    if not isinstance(image, _Resized) or _jpeg_of(image):
        return 0
    if isinstance(source := image.source, _Undecoded):
        return math.prod(source.whole.shape)
    return (source.base if isinstance(source.base, np.ndarray) else source).nbytes


def calls_to_write(image: Lazy | Array, target: Array, scratch: Array) -> Sequence[NativeCall]:
    """Those that do all of `write_into`, or none. They decode into the scratch bytes."""
    return image.calls(target, scratch) if isinstance(image, _Resized) else ()


def note_declined(image: Lazy | Array) -> None:
    """Of its calls. The extension may have read all of the file first, so it is not asked again."""
    if jpeg := _jpeg_of(image):
        jpeg.may_try_regions = False


def write_into(image: Lazy | Array, target: Array) -> None:
    """The target is HWC, and may be a view of planes."""
    if isinstance(image, _Resized):
        image.write_into(target)
    else:
        copy_pixels(pixels_of(image), target)


def copy_pixels(pixels: Array, target: Array) -> None:
    """Both are HWC."""
    is_interleaved = pixels.shape[2] == 3 and pixels.strides[1:] == (3, 1)
    if is_interleaved and target.strides[1] == 1 and pixels.dtype == np.uint8 and pixels.size:
        cv2.split(pixels, list(target.transpose(2, 0, 1)))  # Several times NumPy's speed.
    else:
        target[...] = pixels
