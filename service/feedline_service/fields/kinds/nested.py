"""Values that hold other values.

A dict or a tuple is a structure that all samples share, so a batch collates each of its members. A
list is data, whose length and items may differ in any way, so a batch keeps one for each sample.
Any of them may hold None.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from feedline._specs.field_spec import FieldSpec
from feedline._wire.nested import pack_list
from feedline._wire.payload import Column, Encoding, unpack
from feedline._wire.tensors import Array, Tensor
from feedline_service.fields.collation import Collation, joined
from feedline_service.fields.entries import load_value, store_value
from feedline_service.fields.field import Field
from feedline_service.fields.kind import Kind, Place, kind_of
from feedline_service.fields.packing import PackedValues
from feedline_service.fields.padding import check_fill


class Items(list[Any]):
    """A list that is not taken for one of strings, whatever it holds."""


class Nested(Kind):
    @abstractmethod
    def members(self, value: Any) -> Mapping[Any, Any]: ...

    @abstractmethod
    def made_of(self, members: Mapping[Any, Any]) -> Any: ...

    def bytes_of(self, value: Any) -> int:
        return sum(kind_of(each).bytes_of(each) for each in self.members(value).values())

    def store(self, value: Any, place: Place) -> list[Any]:
        return [[key, store_value(each, place)] for key, each in self.members(value).items()]

    def load(self, stored: list[Any], entry: memoryview) -> Any:
        return self.made_of({key: load_value(each, entry) for key, each in stored})


class Structures(Nested):
    encoding: ClassVar[Encoding]

    def form_of(self, value: Any) -> Hashable:
        members = self.members(value).items()
        return self, *((key, kind_of(each).form_of(each)) for key, each in members)

    def form(self, packed: PackedValues) -> str:
        return f"a {self} of {sorted(packed.members, key=str)}"

    def pack(self, values: Sequence[Any]) -> PackedValues:
        keys = self.members(values[0])
        members = {key: PackedValues.of([value[key] for value in values]) for key in keys}
        nothing = np.zeros((len(values), 0), np.uint8)
        return PackedValues(self, nothing.ravel(), nothing, None, members)

    def counts(self, packed: PackedValues) -> Array:
        return np.zeros(len(packed.shapes), np.int64)

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        columns = {}
        for key in parts[0].members:
            inner = collation.of_member(key)
            columns[key] = column = inner.column([part.members[key] for part in parts])
            if inner.padding and column.encoding == "ragged":
                check_fill(inner.padding.fill, column.values.pieces[0].dtype.name, inner.name)
        return Column(self.encoding, Tensor.of(parts[0].values), members=columns)


class Dicts(Structures):
    name = encoding = "dict"

    def holds(self, value: Any) -> bool:
        return isinstance(value, dict)

    def members(self, value: dict[str, Any]) -> Mapping[Any, Any]:
        return value

    def made_of(self, members: Mapping[Any, Any]) -> Any:
        return dict(members)


class Tuples(Structures):
    name = encoding = "tuple"

    def holds(self, value: Any) -> bool:
        return type(value) is tuple

    def members(self, value: tuple[Any, ...]) -> Mapping[Any, Any]:
        return dict(enumerate(value))

    def made_of(self, members: Mapping[Any, Any]) -> Any:
        return tuple(members.values())


class Lists(Nested):
    name, is_listed = "list", True

    def holds(self, value: Any) -> bool:
        return isinstance(value, Items)

    def members(self, value: Items) -> Mapping[Any, Any]:
        return dict(enumerate(value))

    def made_of(self, members: Mapping[Any, Any]) -> Any:
        return Items(members.values())

    def conform(self, value: Items, spec: FieldSpec) -> Items:
        """Beside `kind: list`, a dtype or shape is that of each item."""
        if not spec.kind:
            return Items(super().conform(value, spec))
        return Items(kind_of(item).conform(item, spec) for item in value)

    def blank(self, field: Field) -> Items:
        return Items()

    def shape_of(self, value: Items) -> tuple[int, ...]:
        return (len(value),)

    def form(self, packed: PackedValues) -> str:
        return "a list"

    def pack(self, values: Sequence[Items]) -> PackedValues:
        shapes = list(map(self.shape_of, values))
        return PackedValues.of_strings(self, list(map(pack_list, values)), shapes)

    def counts(self, packed: PackedValues) -> Array:
        return np.ones(len(packed.shapes), np.int64)

    def like(self, blanks: PackedValues, model: PackedValues) -> PackedValues:
        return self.pack([Items()] * len(blanks.shapes))

    def admit(self, parts: Sequence[PackedValues], collation: Collation) -> Sequence[PackedValues]:
        """A list of texts is one of these only in the samples where it holds a null."""
        return [
            self.pack(_unpacked(part, collation))
            if part.kind.is_strings and part.shapes.shape[1]
            else part
            for part in parts
        ]

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        return joined("list", parts)


class Nulls(Kind):
    """It cannot be stacked, so a batch in which a member is null has a list of that member."""

    name, is_listed = "null", True

    def holds(self, value: Any) -> bool:
        return value is None

    def conform(self, value: None, spec: FieldSpec) -> None:
        return value

    def bytes_of(self, value: None) -> int:
        return 0

    def store(self, value: None, place: Place) -> list[Any]:
        return []

    def load(self, stored: list[Any], entry: memoryview) -> None:
        return None

    def pack(self, values: Sequence[Any]) -> PackedValues:
        return PackedValues.of_strings(self, list(map(pack_list, values)), [()] * len(values))

    def admit(self, parts: Sequence[PackedValues], collation: Collation) -> Sequence[PackedValues]:
        return [
            part if part.kind is self else self.pack(_unpacked(part, collation)) for part in parts
        ]

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        return joined("list", parts)


DICT, TUPLE, LIST, NULL = Dicts(), Tuples(), Lists(), Nulls()


def _unpacked(part: PackedValues, collation: Collation) -> Any:
    """Each sample's value."""
    if isinstance(part.kind, Structures):
        members = {key: _unpacked(each, collation) for key, each in part.members.items()}
        rows = ({key: members[key][row] for key in members} for row in range(len(part.shapes)))
        return list(map(part.kind.made_of, rows))
    encoding = part.kind.collate([part], replace(collation, stacks=False)).encoding
    return unpack(encoding, part.values, part.shapes, part.lengths)
