"""The few moves that every geometric op is made of."""

from collections.abc import Callable

import cv2
import numpy as np

from feedline._errors import SpecError
from feedline._specs.values import PaddingMode
from feedline._wire.tensors import Array
from feedline_service.chain import Chain
from feedline_service.fields import Sample, Shape
from feedline_service.imaging.decode import pixels_of
from feedline_service.imaging.jpeg import Jpeg
from feedline_service.imaging.orientation import Window
from feedline_service.imaging.resize import Resampler
from feedline_service.imaging.warp import warp
from feedline_service.limits import Limits
from feedline_service.rng import Rng


class Scene:
    """One sample's image, HWC whatever its layout, and decoded no sooner than it must be."""

    def __init__(self, image: Jpeg | Array, limits: Limits) -> None:
        self._image, self._limits = image, limits

    @property
    def size(self) -> tuple[int, int]:
        return self._image.shape[0], self._image.shape[1]

    @property
    def pixels(self) -> Array:
        self._image = pixels_of(self._image)
        return self._image

    def crop(self, window: Window) -> None:
        image = self._image
        self._image = image.decode_window(window) if isinstance(image, Jpeg) else window.of(image)

    def resize(self, height: int, width: int, resampler: Resampler) -> None:
        self._limits.check_pixels(height, width)
        self._image = resampler.resize(self.pixels, height, width)

    def flip(self, axis: int) -> None:
        pixels = self.pixels
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:  # Ten times NumPy's speed.
            self._image = cv2.flip(pixels, axis)
        else:
            self._image = np.flip(pixels, axis)

    def pad(
        self,
        sides: tuple[int, ...],
        fill: tuple[float, ...] = (0.0,),
        mode: PaddingMode = "constant",
    ) -> None:
        """`sides` are left, top, right and bottom."""
        if not any(sides):
            return
        (left, top, right, bottom), (height, width) = sides, self.size
        new_size = (top + height + bottom, left + width + right)
        self._limits.check_pixels(*new_size)
        pixels = self.pixels
        if mode != "constant":
            self._image = np.pad(pixels, ((top, bottom), (left, right), (0, 0)), mode)
            return
        self._image = np.zeros((*new_size, pixels.shape[2]), pixels.dtype)
        if any(fill):
            self._image[:] = np.tile(self._per_channel(fill), (new_size[1], 1))
        Window(top, left, height, width).of(self._image)[:] = pixels

    def warp(
        self, matrix: Array, size: tuple[int, int], interpolation: str, fill: tuple[float, ...]
    ) -> None:
        self._limits.check_pixels(*size)
        self._image = warp(self.pixels, matrix, size, interpolation, self._per_channel(fill))

    def _per_channel(self, fill: tuple[float, ...]) -> tuple[float, ...]:
        if len(fill) not in (1, channels := int(self._image.shape[2])):
            raise SpecError(f"fill has {len(fill)} values for {channels} channel(s)")
        return fill * (channels // len(fill))


def add_move(
    chain: Chain, name: str, move: Callable[[Scene, Rng], None], size: Shape | None = None
) -> None:
    """Adds a geometric step, which leaves the image at `size`, or else at the size it had."""
    field, limits = chain.image(name), chain.limits
    channels_first = field.layout == "chw"

    def run(sample: Sample, rng: Rng) -> None:
        scene = Scene(sample[name].transpose(1, 2, 0) if channels_first else sample[name], limits)
        move(scene, rng)
        sample[name] = scene.pixels.transpose(2, 0, 1) if channels_first else scene.pixels

    *old_size, channels = field.height_width_channels
    moved = field.as_image((*(size or old_size), channels))
    chain.add(run, {name: moved}, takes_lazy=True)
