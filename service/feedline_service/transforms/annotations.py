"""What lies on an image and moves with it. All points are measured on pixel edges."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.values import PaddingMode
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.boxes import check_corners
from feedline_service.fields.field import IGNORED_CLASS, Fields, Sample
from feedline_service.fields.kind import kind_of
from feedline_service.media.images.masks import Masks
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import Sources, resize_nearest
from feedline_service.media.images.warp import warp

Size = tuple[int, int]
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def project(points: Array, matrix: Array) -> Array:
    """Spelt out, since a matrix product's rounding depends on the processor."""
    x, y = points[..., 0].astype(np.float64), points[..., 1].astype(np.float64)
    new_x, new_y, depth = (row[0] * x + row[1] * y + row[2] for row in matrix)
    return np.stack([new_x / depth, new_y / depth], axis=-1)


class Annotations:
    def __init__(self, sample: Sample, fields: Fields, size: Size) -> None:
        self._sample, self._size = sample, size
        self._fields = {name: field for name, field in fields.items() if name in sample}
        self._values = {name: self._checked(name, sample[name]) for name in self._fields}
        counts = {name: len(self._values[name]) for name in self._per_instance()}
        if len(set(counts.values())) > 1:
            raise BadSampleError(f"these fields should have one row for each instance: {counts}")

    def _checked(self, name: str, value: Any) -> Any:
        role = self._fields[name].role
        if isinstance(value, dict | tuple):
            raise SpecError(f"{name!r} is a {kind_of(value)}, which cannot move with an image")
        if role == "instances":
            if not isinstance(value, list) and not len(getattr(value, "shape", ())):
                raise BadSampleError(f"{name!r} is one value, not one for each instance")
            return value
        if role in ("boxes", "keypoints") and not len(value):
            return np.zeros(
                (0, 4) if role == "boxes" else (0, *(np.shape(value)[1:2] or [0]), 3), np.float32
            )
        shape = tuple(getattr(value, "shape", ()))
        wanted = {
            "boxes": (None, 4),
            "keypoints": (None, None, 3),
            "masks": (None, *self._size),
            "mask": self._size,
        }[str(role)]
        if len(shape) != len(wanted) or any(
            side not in (None, real) for side, real in zip(wanted, shape, strict=True)
        ):
            in_colour = role == "mask" and shape == (*self._size, 3)
            raise BadSampleError(
                f"{name!r} has shape {list(shape)}, but should have {list(wanted)}"
                + "; turn its colours into classes, or decode it with mode: gray" * in_colour
            )
        if role == "boxes":
            check_corners(value, name)
        return Masks.of(value) if role == "masks" and isinstance(value, np.ndarray) else value

    def store(self) -> None:
        for name, value in self._values.items():
            given = self._sample[name]
            came_dense = isinstance(value, Masks) and isinstance(given, np.ndarray)
            self._sample[name] = value.dense(given.dtype) if came_dense else value

    def _named(self, role: str) -> list[str]:
        return [name for name, field in self._fields.items() if field.role == role]

    def _per_instance(self) -> list[str]:
        return [name for name, field in self._fields.items() if field.role != "mask"]

    @property
    def boxes(self) -> Array:
        return next((self._values[name] for name in self._named("boxes")), np.zeros((0, 4)))

    def keep(self, kept: Array) -> None:
        for name in () if kept.all() else self._per_instance():
            value = self._values[name]
            is_list = isinstance(value, list)
            self._values[name] = type(value)(compress(value, kept)) if is_list else value[kept]

    def reframe(self, frame: Window, mode: PaddingMode = "constant") -> None:
        """A crop, or else a padding, whose frame starts at or before the image's corner."""
        (height, width), (top, left, new_height, new_width) = self._size, frame
        sides = ((-top, new_height + top - height), (-left, new_width + left - width))

        def pixels(mask: Array) -> Array:
            if min(*sides[0], *sides[1]) < 0:
                return frame.of(mask)
            return (
                np.pad(mask, sides, constant_values=IGNORED_CLASS)
                if mode == "constant"
                else np.pad(mask, sides, mode)
            )

        shift = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        self._move(
            shift, (new_height, new_width), pixels, lambda masks: masks.reframed(frame), cuts=True
        )

    def resize(self, height: int, width: int, sources: Sources) -> None:
        scale = np.diag([width / self._size[1], height / self._size[0], 1])
        self._move(
            scale,
            (height, width),
            lambda mask: resize_nearest(mask, height, width, sources),
            lambda masks: masks.resized(height, width, sources),
        )

    def flip(self, axis: int) -> None:
        mirror, along = np.eye(3), 1 - axis
        mirror[along, along], mirror[along, 2] = -1, self._size[axis]
        self._move(
            mirror, self._size, lambda mask: np.flip(mask, axis), lambda masks: masks.flipped(axis)
        )
        for name in self._named("keypoints"):
            points = self._values[name]
            order = np.arange(points.shape[1])
            for first, second in self._fields[name].flip_pairs or () if len(points) else ():
                if max(first, second) >= len(order):
                    raise SpecError(
                        f"flip_pairs names keypoint {max(first, second)} of {len(order)}"
                    )
                order[[first, second]] = second, first
            self._values[name] = points[:, order]

    def warp(self, matrix: Array, size: Size) -> None:
        self._move(
            matrix,
            size,
            lambda mask: warp(mask[..., None], matrix, size, "nearest", [IGNORED_CLASS])[..., 0],
            lambda masks: masks.warped(matrix, size),
            cuts=True,
        )

    def _move(
        self,
        matrix: Array,
        size: Size,
        move_mask: Callable[[Array], Array],
        move_masks: Callable[[Masks], Masks],
        cuts: bool = False,
    ) -> None:
        values, extent, verdicts = self._values, np.array(size[::-1]), []
        for name in self._named("boxes"):
            corners = project(values[name][:, _CORNERS], matrix)
            whole = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
            values[name] = boxes = whole.clip(0, np.tile(extent, 2)).astype(np.float32)
            sides, whole_sides = (each[:, 2:] - each[:, :2] for each in (boxes, whole))
            # An instance goes when less than a pixel of it is left, unless it was that small.
            verdicts.append(
                ((sides > 0) & (sides >= np.minimum(1, 0.999 * whole_sides))).all(axis=1)
            )
        for name in self._named("keypoints"):
            points, flags = project(values[name], matrix), values[name][..., 2:]
            inside = ((points > -1e-3) & (points < extent + 1e-3)).all(axis=-1, keepdims=True)
            moved = np.concatenate([points.clip(0, extent), flags], axis=-1)
            values[name] = np.where(inside & (flags > 0), moved, 0).astype(np.float32)
        for name in self._named("masks"):
            before, values[name] = values[name], move_masks(values[name])
            if cuts:
                verdicts.append(values[name].present() | ~before.present())
        for name in self._named("mask"):
            values[name] = _moved_mask(values[name], move_mask, name)
        self._size = size
        self.keep(np.logical_and.reduce(verdicts))


def _moved_mask(mask: Array, move: Callable[[Array], Array], name: str) -> Array:
    if mask.dtype not in (np.bool_, np.int8):
        return move(mask)
    if ((moved := move(mask.astype(np.int16))) == IGNORED_CLASS).any():
        raise BadSampleError(
            f"{name!r} is padded with {IGNORED_CLASS}, the ignored class, which {mask.dtype} "
            "cannot hold; cast it to int16 before this op"
        )
    return moved.astype(mask.dtype)
