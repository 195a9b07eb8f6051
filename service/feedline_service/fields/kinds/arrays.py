"""NumPy arrays, and images, which are arrays of three axes with a layout."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline._specs.field_spec import FieldSpec
from feedline._wire.outbox import outbox
from feedline._wire.payload import Column
from feedline._wire.tensors import Array
from feedline_service.fields.collation import Collation, joined
from feedline_service.fields.field import Field, Shape
from feedline_service.fields.kind import Kind, Place
from feedline_service.fields.packing import PackedValues
from feedline_service.media.images.lazy import copy_pixels


class Arrays(Kind):
    name, index_version, is_numbers = "array", 1, True

    def holds(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def conform(self, value: Array, spec: FieldSpec) -> Array:
        if spec.dtype in ("text", "bytes"):
            raise ValueError(f"it holds numbers, not {spec.dtype}")
        array = value if spec.dtype is None else _converted(value, np.dtype(spec.dtype))
        return array if spec.shape is None else _reshaped(array, spec.shape)

    def blank(self, field: Field) -> Array:
        return np.zeros((0, *(side or 0 for side in (field.shape or ())[1:])), field.dtype)

    def dtype_of(self, value: Array) -> str:
        return value.dtype.name

    def shape_of(self, value: Array) -> tuple[int, ...]:
        return tuple(value.shape)

    def bytes_of(self, value: Array) -> int:
        return value.nbytes

    def store(self, value: Array, place: Place) -> list[Any]:
        flat = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return [value.dtype.str, value.shape, place(flat.data)[0]]

    def load(self, stored: list[Any], entry: memoryview) -> Array:
        """A read-only view, so that only the pages that are used are ever read."""
        dtype, shape, start = stored
        return np.ndarray(shape, dtype, entry, start)

    def form_of(self, value: Array) -> Hashable:
        return value.dtype, value.ndim

    def pack(self, values: Sequence[Array]) -> PackedValues:
        if (flat := outbox.stretch_of(values)) is None:
            flat, start = outbox.empty(sum(each.size for each in values), values[0].dtype), 0
            for each in values:
                # The one copy, which also carries out a transposition or crop that is still a view.
                _copy(each, flat[start : start + each.size].reshape(each.shape))
                start += each.size
        return PackedValues(self, flat, np.array([each.shape for each in values], np.int64))

    def like(self, blanks: PackedValues, model: PackedValues) -> PackedValues:
        if not (axes := model.shapes.shape[1]):
            return blanks
        return PackedValues(self, model.values[:0], np.zeros((len(blanks.shapes), axes), np.int64))

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        return collation.fitted(joined("ragged", parts, collation.finish))


class Images(Arrays):
    name = "image"

    def holds(self, value: Any) -> bool:
        return False  # Only an op that takes an array as an image makes it one.


ARRAY, IMAGE = Arrays(), Images()


def _copy(sample: Array, target: Array) -> None:
    if sample.ndim == 3 and len(sample) == 3:
        copy_pixels(sample.transpose(1, 2, 0), target.transpose(1, 2, 0))
    elif sample.ndim > 3 and 1 in sample.strides[:-1] and sample.size > 1 << 12:
        # A clip whose channels have been moved.
        clip, frames = (np.moveaxis(each, sample.strides.index(1), -1) for each in (sample, target))
        for at in np.ndindex(clip.shape[:-3]):
            copy_pixels(clip[at], frames[at])
    else:
        target[...] = sample


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    # Files store uint64 as int64, so that pair alone may wrap.
    checked = (
        dtype.kind in "iu" and array.size and (array.dtype.name, dtype.name) != ("int64", "uint64")
    )
    if checked and dtype != array.dtype:
        low, high, bounds = array.min().item(), array.max().item(), np.iinfo(dtype)
        if not bounds.min <= low <= high <= bounds.max:
            raise ValueError(f"its values, from {low} to {high}, do not fit {dtype}")
        if array.dtype.kind == "f" and (array % 1).any():
            raise ValueError(f"it has fractions, which do not fit {dtype}; declare it as a float")
    return array.astype(dtype, copy=False)


def _reshaped(array: Array, shape: Shape) -> Array:
    """Flat values are folded into the shape. Others must have it already."""
    if array.ndim == len(shape):
        if all(side in (None, real) for side, real in zip(shape, array.shape, strict=True)):
            return array
    elif array.ndim <= 1 and shape.count(None) <= 1:
        known = math.prod(side for side in shape if side is not None)
        sides = [array.size // max(known, 1) if side is None else side for side in shape]
        if math.prod(sides) == array.size:
            return array.reshape(sides)
    raise ValueError(f"its shape is {list(array.shape)}, which does not fit {list(shape)}")
