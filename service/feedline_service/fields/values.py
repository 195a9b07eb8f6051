"""Turns what users' code and files give into the values that a sample holds."""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import CODES
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.boxes import from_format
from feedline_service.fields.collation import AS_GIVEN
from feedline_service.fields.field import OPEN, Field
from feedline_service.fields.kind import kind_named, kind_of
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.nested import LIST, TUPLE, Items, Nested, Structures
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.fields.sound import Sound


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_value(given: Any, like: Field = OPEN) -> Any:
    """Tensors and Pillow images become arrays, and so does a list or tuple that can be one.

    `like` is what is known of the field. It keeps a value's form from depending on its shapes.
    """
    if isinstance(given, str):
        return str(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    is_sequence = isinstance(given, list | tuple)
    if isinstance(given, Mapping) or (is_sequence and isinstance(like.kind, Nested)):
        return _nested(given, like)
    if is_sequence and _is_strings(given):
        return list(given) or blank_of(like)
    if not is_sequence or like.kind or like.shape is not None:
        return _as_array(given)
    with contextlib.suppress(SpecError):
        # NumPy makes text of all the members of ("cat", 3), which a tuple need not suffer.
        if ARRAY.holds(value := _as_array(given)) or isinstance(given, list):
            return value
    return _nested(given, like)


def detached(value: Any) -> Any:
    """For what users' code gives, which may lie in a buffer that its next call fills again."""
    if isinstance(value, dict):
        return {key: detached(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(detached, value))
    owners = (value, getattr(value, "base", None))
    may_change = any(isinstance(each, np.ndarray) and each.flags.writeable for each in owners)
    return value.copy("K") if may_change else value


def _as_array(given: Any) -> Any:
    if isinstance(given, Image.Image) and given.mode in ("CMYK", "YCbCr", "HSV"):
        given = given.convert("RGB")
    try:
        array = np.asarray(given.detach().cpu() if is_tensor(given) else given)
    except (TypeError, ValueError, RuntimeError) as error:
        hint = f"; {AS_GIVEN}" * isinstance(given, list | tuple)
        raise SpecError(
            f"this {type(given).__name__} cannot become an array: {error}{hint}"
        ) from None
    if array.dtype.kind in "US" and array.ndim < 2:
        return array.tolist()
    if (native := array.dtype.newbyteorder("=")) in CODES:
        return array.astype(native, copy=False)
    with contextlib.suppress(TypeError):
        if not isinstance(given, np.ndarray | list | tuple | None) and kind_of(given):
            return given  # It is of a kind that has a class of its own.
    raise SpecError(
        f"a field holds numbers, text or bytes, not {type(given).__name__} ({array.dtype})"
    )


def _nested(given: Any, like: Field) -> Any:
    if like.kind is LIST and not isinstance(given, Mapping):
        return Items(map(_member, given))
    if hasattr(given, "_asdict") and like.kind is not TUPLE:
        given = given._asdict()
    if not isinstance(given, Mapping):
        members = (_member(each, like.members.get(n, OPEN)) for n, each in enumerate(given))
        return tuple(members) if like.kind is TUPLE or isinstance(given, tuple) else Items(members)
    for key in given:
        if not isinstance(key, str):
            raise SpecError(f"the keys of a dict in a field should be text, and one is {key!r}")
    return {key: _member(each, like.members.get(key, OPEN)) for key, each in given.items()}


def _member(given: Any, like: Field = OPEN) -> Any:
    """Within a nested value, only a list of plain numbers becomes an array."""
    if given is None:
        return None
    is_plain = isinstance(given, list) and (_is_numbers(given) or _is_strings(given))
    if isinstance(given, list | tuple) and not is_plain:
        return _nested(given, like)
    return to_value(given, like)


def _is_numbers(given: Any) -> bool:
    if isinstance(given, list):
        return all(map(_is_numbers, given))
    return isinstance(given, int | float | np.number | np.bool_)


def _is_strings(given: Any) -> bool:
    return any(all(isinstance(each, kind) for each in given) for kind in (str, bytes))


def field_of(value: Any) -> Field:
    """The type of exactly this value. Only the length of a list is left open."""
    kind = kind_of(value)
    shape = kind.shape_of(value)
    return Field(kind, kind.dtype_of(value), (None,) * len(shape) if kind.is_listed else shape)


def layout_of(given: Any, field: Field) -> Field:
    """The field with a layout, if it came as Pillow's images do, or shaped as PyTorch's are."""
    if is_tensor(given) and given.ndim == 3 and given.shape[0] in (1, 3):
        return replace(field, layout="chw")
    if not isinstance(given, Image.Image):
        return field
    if given.mode == "P":
        return replace(field, color="palette")
    return replace(field, layout="hwc") if len(given.getbands()) > 1 else field


def is_blank(value: Any) -> bool:
    """An empty list, which does not show what it would have held."""
    return type(value) is list and not value


def blank_of(field: Field) -> Any:
    return field.kind.blank(field) if field.kind else []


def learnt(so_far: Field, given: Any, value: Any) -> Field:
    """Takes what is still unknown from one more value. The lengths of axes stay open."""
    if so_far.kind is None and not (value is None or is_blank(value)):
        found = layout_of(given, field_of(value))
        so_far = replace(found, shape=found.shape and (None,) * len(found.shape))
    if not (isinstance(kind := so_far.kind, Structures) and kind.holds(value)):
        return so_far
    theirs = given.values() if isinstance(given, Mapping) else given
    members = zip(kind.members(value).items(), theirs, strict=True)
    known = {k: learnt(so_far.members.get(k, OPEN), raw, each) for (k, each), raw in members}
    return replace(so_far, members={**so_far.members, **known})


def declare(field: Field, spec: FieldSpec) -> Field:
    """The type that `conform` gives to values of the type `field`."""
    kind = kind_named(spec.kind) if spec.kind else field.kind
    if field.kind not in (None, kind):
        raise SpecError(f"kind: {kind} is for one that your own Python gives, not for {field.kind}")
    if isinstance(kind, Structures) and spec.role:
        raise SpecError(f"a {kind} cannot have a role; give its member a field of its own")
    if isinstance(kind, Nested):
        field = replace(field, kind=kind, shape=(None,) if kind is LIST else ())
    else:
        field = _with_type(field, spec)
    if spec.role:
        field = replace(field, role=spec.role, on=spec.image, flip_pairs=spec.flip_pairs)
    if spec.sample_rate:
        if field.kind and not field.kind.is_numbers:
            raise SpecError(f"sample_rate is for an array of samples, not for {field.kind}")
        known = field.sound or Sound(spec.sample_rate)  # It lasts as long as it did.
        sound = Sound(spec.sample_rate, stretch=known.stretch, seconds=known.seconds)
        field = replace(field, sound=sound)
    return replace(field, layout=spec.layout or field.layout)


def _with_type(field: Field, spec: FieldSpec) -> Field:
    if spec.dtype == "text" or spec.dtype == "bytes":
        field = Field(kind_named(spec.dtype), shape=field.shape)
    elif spec.dtype and field.kind in (ARRAY, IMAGE):
        field = replace(field, dtype=spec.dtype)
    elif spec.dtype:
        shape = (None,) if field.kind is BYTES else field.shape
        field = replace(field, kind=ARRAY, dtype=spec.dtype, shape=shape)
    if spec.shape is not None:
        clip_axes = field.clip_axes and max(len(spec.shape) - 3, 0)
        field = replace(field, shape=spec.shape, clip_axes=clip_axes)
    if field.is_strings and len(field.shape or ()) > 1:
        raise SpecError("text and bytes have the shape [] (one) or [null] (a list)")
    if field.kind is IMAGE and len(field.shape or ()) != 3 + field.clip_axes:
        return Field(ARRAY, field.dtype, field.shape)
    return field


def conform(value: Any, spec: FieldSpec, name: str) -> Any:
    try:
        if spec.kind not in (None, (kind := kind_of(value)).name):
            raise ValueError(f"it is {kind}, not a {spec.kind}")
        value = kind.conform(value, spec)
        return ARRAY.conform(from_format(value, spec.format), spec) if spec.format else value
    except ValueError as error:
        raise BadSampleError(f"the field {name!r} is not as declared: {error}") from None
