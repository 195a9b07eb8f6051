"""The steps that decode an image or change its pixels, and their faster forms."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample, Shape, SizedFile
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.images.decode import decode_mask, open_image
from feedline_service.media.images.frames import Frames
from feedline_service.media.images.jpeg import Jpeg
from feedline_service.media.images.lazy import Lazy, held_bytes, pixels_of, undecoded
from feedline_service.media.images.resize import OPENCV
from feedline_service.transforms.annotations import Annotations
from feedline_service.transforms.chain import Chain
from feedline_service.transforms.scene import Scene, check_colorable
from feedline_service.transforms.steps import OnField, Postponing
from feedline_service.transforms.unmoved import warnings_of_unmoved

_MOST_HELD_BYTES, _MOST_HELD_CLIP_BYTES = 1 << 20, 16 << 20

Motion = Callable[[Any, Scene, Rng], None]
"""Takes its op, draws what it needs, and calls the scene's moves."""


class Moves(Flag):
    """Which of a scene's moves a motion may call."""

    NONE = 0
    CROP = auto()
    PAD = auto()
    FLIP = auto()
    RESIZE = auto()
    WARP = auto()
    RECOLOR = auto()


@dataclass(frozen=True)
class Decode(OnField):
    mode: str
    upright: bool
    reduced: bool
    """It lets the first step that resizes its lazy image choose the scale of decoding."""
    limits: Limits = dataclasses.field(repr=False)

    def run(self, sample: Sample, rng: Rng) -> None:
        file = sample[self.field]
        data = file if isinstance(file, bytes) else file.tobytes()
        image = open_image(data, self.mode, self.limits, upright=self.upright, op=self.origin.label)
        if isinstance(file, SizedFile) and (size := image.shape[:2]) != file.size:
            hint = f"; if EXIF turns it, set orientation: {'ignore' if self.upright else 'apply'}"
            raise BadSampleError(
                f"it decodes to {size[0]}x{size[1]}, but is annotated as "
                f"{file.size[0]}x{file.size[1]}{hint * (size[::-1] == file.size)}"
            )
        sample[self.field] = self._result(image) if isinstance(image, Jpeg) else image

    def _result(self, jpeg: Jpeg) -> Lazy | Array:
        return jpeg.decode()


class DecodeLazily(Decode, Postponing):
    def _result(self, jpeg: Jpeg) -> Lazy | Array:
        return undecoded(jpeg, may_reduce=self.reduced)


@dataclass(frozen=True)
class DecodeMask(OnField):
    mode: str
    upright: bool
    limits: Limits = dataclasses.field(repr=False)

    def run(self, sample: Sample, rng: Rng) -> None:
        file = bytes(sample[self.field])
        sample[self.field] = decode_mask(file, self.mode, self.limits, upright=self.upright)


@dataclass(frozen=True)
class Measure(OnField):
    """Gives its field an image's height and width. It touches no pixel, so they may stay unmade."""

    image: str

    @property
    def needs(self) -> set[str]:
        return {self.image}

    def run(self, sample: Sample, rng: Rng) -> None:
        sample[self.field] = np.array(sample[self.image].shape[:2], np.int64)


@dataclass(frozen=True)
class Move(OnField):
    motion: Motion
    moves: Moves
    draws: bool = dataclasses.field(repr=False)
    annotations: Fields = dataclasses.field(repr=False)
    """What lies on the image, and moves with it."""
    limits: Limits = dataclasses.field(repr=False)

    @cached_property
    def touches(self) -> set[str]:
        return {self.field, *self.annotations}

    @property
    def needs(self) -> set[str]:
        return {self.field}

    @property
    def is_random(self) -> bool:
        return self.draws

    def run(self, sample: Sample, rng: Rng) -> None:
        if self.before[self.field].clip_axes:
            sample[self.field] = self._moved_clip(Frames.of(sample[self.field]), rng)
            return
        scene = Scene(sample[self.field], self.before[self.field], self.limits)
        if self.annotations:
            scene.annotations = Annotations(sample, self.annotations, scene.size)
        self.motion(self.origin.op, scene, rng)
        sample[self.field] = self._result(scene)
        if scene.annotations:
            scene.annotations.store()

    def _result(self, scene: Scene) -> Lazy | Array:
        return scene.result()

    def _moved_clip(self, clip: Frames, rng: Rng) -> Frames | Array:
        def moved(image: Lazy | Array) -> Lazy | Array:
            rng.enter(self.origin.path)  # Each frame gets the same draws.
            scene = Scene(image, self.before[self.field], self.limits)
            self.motion(self.origin.op, scene, rng)
            image = scene.lazy_result()
            self.limits.check_clip((clip.order.size, *image.shape), image.dtype.itemsize)
            return image

        return self._clip_result(clip.map(moved))

    def _clip_result(self, clip: Frames) -> Frames | Array:
        return clip.compute()


class MoveLazily(Move, Postponing):
    def _result(self, scene: Scene) -> Lazy | Array:
        return scene.lazy_result()

    def _clip_result(self, clip: Frames) -> Frames | Array:
        return clip


class MoveLast(MoveLazily):
    """Its pixels wait for the task's end, unless that would keep a large decoded image alive."""

    def _result(self, scene: Scene) -> Lazy | Array:
        image = scene.lazy_result()
        return pixels_of(image) if held_bytes(image) > _MOST_HELD_BYTES else image

    def _clip_result(self, clip: Frames) -> Frames | Array:
        is_large = sum(map(held_bytes, clip.images)) > _MOST_HELD_CLIP_BYTES
        return clip.map(pixels_of) if is_large else clip


class FlipLazily(Move):
    """It adds no work to the making of the pixels, and so takes no share in their cost."""

    _result, _clip_result = MoveLazily._result, MoveLazily._clip_result


def add_move(
    chain: Chain,
    name: str,
    motion: Motion,
    moves: Moves,
    size: Shape | None = None,
    *,
    draws: bool = True,
) -> None:
    """Adds a geometric step, which leaves the image at `size`, or else at the size it had.

    A motion that only pads, crops and flips may be given a whole stack of images with nothing on
    them, and an array for each draw. So it must not branch on one.
    """
    *old_size, channels = chain.image(name).height_width_channels
    size, annotations = size or tuple(old_size), moving_with(chain, name)
    changed = {name: chain.fields[name].as_image((*size, channels))}
    for other, field in annotations.items():
        if Moves.FLIP in moves and field.role == "keypoints" and field.flip_pairs is None:
            raise SpecError(
                f"a flip must swap left and right in {other!r}; give its source flip_pairs, or []"
            )
        changed[other] = _moved(field, size)
    chain.add(Move(name, motion, moves, draws, annotations, chain.limits), changed)


def moving_with(chain: Chain, image: str) -> Fields:
    """What must move if the image does."""
    _restore_looked_up_labels(chain, image)
    warnings = chain.notes.warnings
    warnings += [each for each in warnings_of_unmoved(chain.fields, image) if each not in warnings]
    for name, field in (annotations := chain.annotations_on(image)).items():
        if chain.fields[image].clip_axes:
            raise SpecError(f"{name!r} cannot move with a clip; select it away, or drop its role")
        if field.role == "converted":
            raise SpecError(f"{name!r} can no longer move with the image; put convert_boxes last")
        if field.role == "mask" and field.kind is BYTES:
            raise SpecError(f"{name!r} is still a file; put decode with field: {name} before it")
    return annotations


def _restore_looked_up_labels(chain: Chain, image: str) -> None:
    """Only now, since a role also bears on padding, and on what a pipeline may do with a field."""
    for name, field in chain.fields.items():
        if field.on == image and not field.role:
            chain.fields = chain.fields | {name: replace(field, role="instances")}
            chain.notes.implementations.add("labels from lookup are dropped with their instances")


def _moved(field: Field, size: Shape) -> Field:
    if field.role == "mask":
        return replace(field, shape=size)
    if field.role == "masks":
        return replace(field, shape=(None, *size))
    dtype = field.dtype if field.role == "instances" else "float32"
    return replace(field, dtype=dtype, shape=field.shape and (None, *field.shape[1:]))


def add_recolor(
    chain: Chain, name: str, motion: Motion, channels: int | None = None, *, draws: bool = True
) -> None:
    """Adds a step that replaces the scene's `rgb` by other uint8 pixels of the same size."""
    field = colorable(chain, name)
    *size, old_channels = field.height_width_channels
    changed = {name: field.as_image((*size, channels or old_channels))}
    chain.add(Move(name, motion, Moves.RECOLOR, draws, {}, chain.limits), changed)


def colorable(chain: Chain, name: str) -> Field:
    field = chain.image(name)
    check_colorable(field.dtype, field.height_width_channels[2])
    chain.notes.implementations.add(OPENCV)
    return field
