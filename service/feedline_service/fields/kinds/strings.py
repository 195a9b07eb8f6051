"""Text and bytes: one string, or a list of them if the shape has an axis."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline._specs.field_spec import FieldSpec
from feedline._wire.payload import Column
from feedline._wire.tensors import Array
from feedline_service.core.extents import Extent, File
from feedline_service.fields.collation import Collation, joined
from feedline_service.fields.field import Field, SizedFile
from feedline_service.fields.kind import Kind, Place
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.packing import PackedValues


class _Strings(Kind):
    index_version, is_strings, is_listed = 1, True, True

    def conform(self, value: Any, spec: FieldSpec) -> Any:
        strings = _listed(value)
        if spec.dtype == "text":
            strings = [each.decode() if isinstance(each, bytes) else each for each in strings]
        elif spec.dtype == "bytes":
            strings = list(map(_encoded, strings))
        elif spec.dtype:
            return ARRAY.conform(_as_numbers(strings, spec), spec)
        if spec.shape is None:
            return strings if isinstance(value, list) else strings[0]
        if (wanted := spec.shape[0] if spec.shape else 1) not in (None, len(strings)):
            raise ValueError(f"it has {len(strings)} strings, not {wanted}; declare shape: [null]")
        return strings if spec.shape else strings[0]

    def shape_of(self, value: Any) -> tuple[int, ...]:
        return (len(value),) if isinstance(value, list) else ()

    def bytes_of(self, value: Any) -> int:
        return sum(map(len, _listed(value)))

    def store(self, value: Any, place: Place) -> list[Any]:
        spans = [place(_encoded(each, "surrogatepass")) for each in _listed(value)]
        return [spans, isinstance(value, list), getattr(value, "size", None)]

    def load(self, stored: list[Any], entry: memoryview) -> Any:
        spans, is_list, size = stored
        strings = [self._string(entry[start:end], size) for start, end in spans]
        return strings if is_list else strings[0]

    @abstractmethod
    def _string(self, data: memoryview, size: list[int] | None) -> Any: ...

    def form_of(self, value: Any) -> Hashable:
        return self, isinstance(value, list)

    def form(self, packed: PackedValues) -> str:
        return "a list" if packed.shapes.shape[1] else "one string"

    def pack(self, values: Sequence[Any]) -> PackedValues:
        strings = [_encoded(each) for value in values for each in _listed(value)]
        return PackedValues.of_strings(self, strings, list(map(self.shape_of, values)))

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        # An empty list does not show whether it is of text, so any sign of bytes decides.
        signs = {collation.kind, *(part.kind for part in parts)}
        return joined("bytes" if BYTES in signs else "text", parts)


class Text(_Strings):
    name = "text"

    def holds(self, value: Any) -> bool:
        return isinstance((value or [""])[0] if type(value) is list else value, str)

    def _string(self, data: memoryview, size: list[int] | None) -> str:
        return str(data, "utf-8", "surrogatepass")


class Bytes(_Strings):
    name = "bytes"

    def holds(self, value: Any) -> bool:
        return isinstance(value[0] if type(value) is list and value else value, File)

    def conform(self, value: Any, spec: FieldSpec) -> Any:
        return super().conform(bytes(value) if isinstance(value, Extent) else value, spec)

    def _string(self, data: memoryview, size: list[int] | None) -> bytes:
        return SizedFile.of(data, *size) if size else bytes(data)


TEXT, BYTES = Text(), Bytes()


def unless_one_text(field: Field) -> str | None:
    if field.kind is BYTES:
        return "is bytes; declare dtype: text for it in the source's fields"
    return None if field.kind is TEXT and not field.shape else "is not one text"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _encoded(string: str | File, errors: str = "strict") -> bytes:
    if isinstance(string, str):
        return string.encode(errors=errors)
    return string if isinstance(string, bytes) else bytes(string)


def _as_numbers(strings: list[Any], spec: FieldSpec) -> Array:
    """Raw bytes as numbers. Several strings are padded to one length with spaces."""
    if not all(isinstance(each, bytes) for each in strings):
        raise ValueError("it holds text, not numbers")
    width = max(map(len, strings), default=0)
    if spec.shape and len(spec.shape) > 1 and spec.shape[0] is None and spec.dtype == "uint8":
        width = max(width, math.prod(side or 1 for side in spec.shape[1:]))
    return np.frombuffer(b"".join(each.ljust(width) for each in strings), spec.dtype)
