"""Turns what users' code and files give into the values that a sample holds."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import CODES, Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field, Shape


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_value(given: Any) -> Any:
    """An array, text, bytes, or a list of either. Tensors and Pillow images become arrays."""
    if isinstance(given, str):
        return str(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given):
        return list(given)
    if isinstance(given, list | tuple) and all(isinstance(each, bytes) for each in given):
        return list(given)
    if isinstance(given, Image.Image) and given.mode in ("CMYK", "YCbCr", "HSV"):
        given = given.convert("RGB")
    try:
        array = np.asarray(given.detach().cpu() if is_tensor(given) else given)
    except (TypeError, ValueError) as error:
        raise SpecError(f"this {type(given).__name__} cannot become an array: {error}") from None
    if array.dtype.kind in "US" and array.ndim < 2:
        return array.tolist()
    if (native := array.dtype.newbyteorder("=")) not in CODES:
        raise SpecError(
            f"a field holds numbers, text or bytes, not {type(given).__name__} ({array.dtype})"
        )
    return array.astype(native, copy=False)


def field_of(value: Any) -> Field:
    """The type of exactly this value."""
    if isinstance(value, np.ndarray):
        return Field("array", value.dtype.name, value.shape)
    listed = isinstance(value, list)
    is_bytes = isinstance(value[0] if listed and value else value, bytes)
    return Field("bytes" if is_bytes else "text", shape=(None,) if listed else ())


def layout_of(given: Any, field: Field) -> Field:
    """The field with a layout, if it came as Pillow's images do, or shaped as PyTorch's are."""
    if is_tensor(given) and given.ndim == 3 and given.shape[0] in (1, 3):
        return replace(field, layout="chw")
    return (
        replace(field, layout="hwc")
        if isinstance(given, Image.Image) and len(given.getbands()) > 1
        else field
    )


def is_blank(value: Any) -> bool:
    """An empty list, which does not show what it would have held."""
    return isinstance(value, list) and not value


def blank_of(field: Field) -> Any:
    if field.dtype is None:
        return []
    return np.zeros((0, *(side or 0 for side in (field.shape or ())[1:])), field.dtype)


def declare(field: Field, spec: FieldSpec) -> Field:
    """The type that `conform` gives to values of the type `field`."""
    if spec.dtype == "text" or spec.dtype == "bytes":
        field = Field(spec.dtype, shape=field.shape)
    elif spec.dtype and field.kind in ("array", "image"):
        field = replace(field, dtype=spec.dtype)
    elif spec.dtype:
        shape = (None,) if field.kind == "bytes" else field.shape
        field = replace(field, kind="array", dtype=spec.dtype, shape=shape)
    if spec.shape is not None:
        field = replace(field, shape=spec.shape)
    if field.is_strings and len(field.shape or ()) > 1:
        raise SpecError("text and bytes have the shape [] (one) or [null] (a list)")
    if field.kind == "image" and len(field.shape or ()) != 3:
        field = Field("array", field.dtype, field.shape)
    if spec.role:
        field = replace(field, role=spec.role, on=spec.image, flip_pairs=spec.flip_pairs)
    return replace(field, layout=spec.layout or field.layout)


def conform(value: Any, spec: FieldSpec, name: str) -> Any:
    try:
        if spec.dtype in ("text", "bytes") or (spec.dtype is None and not _is_array(value)):
            return _conform_strings(value, spec)
        array = value if _is_array(value) else _from_bytes(value, spec)
        array = array if spec.dtype is None else _converted(array, np.dtype(spec.dtype))
        return array if spec.shape is None else _reshaped(array, spec.shape)
    except ValueError as error:
        raise BadSampleError(f"the field {name!r} is not as declared: {error}") from None


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _conform_strings(value: Any, spec: FieldSpec) -> Any:
    if _is_array(value):
        raise ValueError(f"it holds numbers, not {spec.dtype}")
    strings = value if isinstance(value, list) else [value]
    if spec.dtype == "text":
        strings = [each.decode() if isinstance(each, bytes) else each for each in strings]
    elif spec.dtype == "bytes":
        strings = [each.encode() if isinstance(each, str) else each for each in strings]
    if spec.shape is None:
        return strings if isinstance(value, list) else strings[0]
    if (wanted := spec.shape[0] if spec.shape else 1) not in (None, len(strings)):
        raise ValueError(f"it has {len(strings)} strings, not {wanted}; declare shape: [null]")
    return strings if spec.shape else strings[0]


def _from_bytes(value: Any, spec: FieldSpec) -> Array:
    """Raw bytes as numbers. Several strings are padded to one length with spaces."""
    strings = value if isinstance(value, list) else [value]
    if not all(isinstance(each, bytes) for each in strings):
        raise ValueError("it holds text, not numbers")
    width = max(map(len, strings), default=0)
    if spec.shape and len(spec.shape) > 1 and spec.shape[0] is None and spec.dtype == "uint8":
        width = max(width, math.prod(side or 1 for side in spec.shape[1:]))
    return np.frombuffer(b"".join(each.ljust(width) for each in strings), spec.dtype)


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
            raise ValueError(f"it has fractions, which do not fit {dtype}; use the cast op")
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
