"""The few moves that every image op is made of. Each moves the image and its annotations alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from feedline._errors import SpecError
from feedline._specs.values import PaddingMode
from feedline._wire.tensors import Array
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample, Shape
from feedline_service.fields.padding import check_fill
from feedline_service.media.images.lazy import Lazy, cropped, pixels_of, resized
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import OPENCV, Resampler
from feedline_service.media.images.warp import warp
from feedline_service.transforms.chain import Chain
from feedline_service.transforms.kernels.annotations import Annotations


class Scene:
    """One sample's image, HWC whatever its layout, and computed no sooner than it must be."""

    def __init__(self, image: Lazy | Array, field: Field, limits: Limits) -> None:
        self._field, self._limits = field, limits
        is_chw = isinstance(image, np.ndarray) and field.layout == "chw"
        self._image: Lazy | Array = np.asarray(image).transpose(1, 2, 0) if is_chw else image
        self.annotations: Annotations | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self._image.shape[0], self._image.shape[1]

    @property
    def pixels(self) -> Array:
        self._image = pixels_of(self._image)
        return self._image

    @property
    def rgb(self) -> Array:
        pixels = self.pixels
        check_colorable(pixels.dtype.name, pixels.shape[2])
        return np.ascontiguousarray(pixels[..., ::-1]) if self._field.color == "bgr" else pixels

    @rgb.setter
    def rgb(self, pixels: Array) -> None:
        self._image = pixels[..., ::-1] if self._field.color == "bgr" else pixels

    def result(self) -> Array:
        return self.pixels.transpose(2, 0, 1) if self._field.layout == "chw" else self.pixels

    def lazy_result(self) -> Lazy | Array:
        return self.result() if self._field.layout == "chw" else self._image

    def crop(self, window: Window) -> None:
        self._image = cropped(self._image, window)
        if self.annotations:
            self.annotations.reframe(window)

    def resize(self, height: int, width: int, resampler: Resampler) -> None:
        self._limits.check_pixels(height, width)
        self._image = resized(self._image, height, width, resampler)
        if self.annotations:
            self.annotations.resize(height, width)

    def flip(self, axis: int, where: bool = True) -> None:
        if not where:
            return
        pixels = self.pixels
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:  # Ten times NumPy's speed.
            self._image = cv2.flip(pixels, axis)
        else:
            self._image = np.flip(pixels, axis)
        if self.annotations:
            self.annotations.flip(axis)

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
        if mode == "constant":
            self._image = np.zeros((*new_size, pixels.shape[2]), pixels.dtype)
            if any(fill):
                self._image[:] = np.tile(self._per_channel(fill), (new_size[1], 1))
            Window(top, left, height, width).of(self._image)[:] = pixels
        else:
            self._image = np.pad(pixels, ((top, bottom), (left, right), (0, 0)), mode)
        if self.annotations:
            self.annotations.reframe(Window(-top, -left, *new_size), mode)

    def warp(
        self, matrix: Array, size: tuple[int, int], interpolation: str, fill: tuple[float, ...]
    ) -> None:
        self._limits.check_pixels(*size)
        self._image = warp(self.pixels, matrix, size, interpolation, self._per_channel(fill))
        if self.annotations:
            self.annotations.warp(matrix, size)

    def _per_channel(self, fill: tuple[float, ...]) -> tuple[float, ...]:
        if len(fill) not in (1, channels := int(self._image.shape[2])):
            raise SpecError(f"fill has {len(fill)} values for {channels} channel(s)")
        for value in fill:
            check_fill(value, self.pixels.dtype.name, "the image")
        return fill * (channels // len(fill))


_ANNOTATION_NAMES = {"boxes", "bboxes", "masks", "mask", "keypoints"}
Move = Callable[[Scene, Rng], None]


def add_move(
    chain: Chain,
    name: str,
    move: Move,
    size: Shape | None = None,
    *,
    flips: bool = False,
    on_grids: bool = False,
    **traits: Any,
) -> None:
    """Adds a geometric step, which leaves the image at `size`, or else at the size it had.

    A step that `crops` or `resizes` takes and leaves lazy images, and so fuses with its like.
    A move that works `on_grids` only pads, crops and flips, and never branches on a draw.
    """
    *old_size, channels = chain.image(name).height_width_channels
    size, lying_on_it = size or tuple(old_size), chain.annotations_on(name)
    changed = {name: chain.fields[name].as_image((*size, channels))}
    for other in _ANNOTATION_NAMES & chain.fields.keys() - {name}:
        warning = f"{other!r} does not move with the image; to make it, declare its role in fields"
        if not chain.fields[other].role and warning not in chain.notes.warnings:
            chain.notes.warnings.append(warning)
    for other, field in lying_on_it.items():
        if field.role == "converted":
            raise SpecError(f"{other!r} can no longer move with the image; put convert_boxes last")
        if flips and field.role == "keypoints" and field.flip_pairs is None:
            raise SpecError(
                f"a flip must swap left and right in {other!r}; give its source flip_pairs, or []"
            )
        changed[other] = _moved(field, size)
    move_all = move if on_grids and not lying_on_it else None
    _add_step(chain, name, move, changed, lying_on_it, move_all=move_all, **traits)


def _moved(field: Field, size: Shape) -> Field:
    if field.role == "mask":
        return replace(field, shape=size)
    if field.role == "masks":
        return replace(field, shape=(None, *size))
    dtype = field.dtype if field.role == "instances" else "float32"
    return replace(field, dtype=dtype, shape=field.shape and (None, *field.shape[1:]))


def add_recolor(
    chain: Chain,
    name: str,
    recolor: Callable[[Array, Rng], Array],
    channels: int | None = None,
    **traits: Any,
) -> None:
    """Adds a step that maps uint8 RGB (or grey) pixels to others of the same size."""
    field = colorable(chain, name)
    *size, old_channels = field.height_width_channels

    def move(scene: Scene, rng: Rng) -> None:
        scene.rgb = recolor(scene.rgb, rng)

    changed = {name: field.as_image((*size, channels or old_channels))}
    _add_step(chain, name, move, changed, {}, **traits)


def colorable(chain: Chain, name: str) -> Field:
    field = chain.image(name)
    check_colorable(field.dtype, field.height_width_channels[2])
    chain.notes.implementations.add(OPENCV)
    return field


def check_colorable(dtype: str | None, channels: int | None) -> None:
    if dtype not in ("uint8", None) or channels not in (1, 3, None):
        raise SpecError(
            "colour ops need uint8 with 1 or 3 channels; put them before to_tensor and normalize"
        )


def _add_step(
    chain: Chain,
    name: str,
    move: Move,
    changed: Fields,
    lying_on_it: Fields,
    *,
    crops: bool = False,
    **traits: Any,
) -> None:
    field, limits = chain.fields[name], chain.limits

    def run(sample: Sample, rng: Rng, lazily: bool = False) -> None:
        scene = Scene(sample[name], field, limits)
        if lying_on_it:
            scene.annotations = Annotations(sample, lying_on_it, scene.size)
        move(scene, rng)
        sample[name] = scene.lazy_result() if lazily else scene.result()
        if scene.annotations:
            scene.annotations.store()

    if crops or traits.get("resizes"):
        traits |= {"takes_lazy": True, "run_lazily": partial(run, lazily=True)}
    chain.add(run, changed, spares=frozenset(lying_on_it), **traits)
