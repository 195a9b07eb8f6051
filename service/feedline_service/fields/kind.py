"""What a kind of field must know of its values. Each kind is one class, in `kinds`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from feedline._errors import FeedlineError, SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.payload import Column
from feedline._wire.tensors import Array
from feedline_service.core.discovery import import_all

if TYPE_CHECKING:
    from feedline_service.fields.collation import Collation
    from feedline_service.fields.field import Field
    from feedline_service.fields.packing import PackedValues

Place = Callable[[Any], list[int]]
"""Stores a buffer, and gives its start and end."""
_KINDS: dict[str, "Kind"] = {}
_dtype_name = cache(str)  # NumPy works it out anew each time, in Python.


class Kind(ABC):
    """Making the one instance of a subclass registers it."""

    name: ClassVar[str]
    """As descriptions and indexes have it."""
    index_version: ClassVar[int] = 2
    """Of the oldest index format whose readers know this kind."""
    is_numbers: ClassVar[bool] = False
    is_strings: ClassVar[bool] = False
    is_listed: ClassVar[bool] = False
    """A batch has a list of its values, and never stacks or pads them."""
    only_for: ClassVar[str] = ""
    """If only one op can take its values, this says what they are and names that op."""

    def __init__(self) -> None:
        _KINDS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return kind_named, (self.name,)

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def holds(self, value: Any) -> bool: ...

    def conform(self, value: Any, spec: FieldSpec) -> Any:
        """The value as `spec` declares it. Raises ValueError if it cannot be."""
        if spec.dtype or spec.shape is not None:
            raise ValueError(f"it is a {self}, which has no dtype or shape")
        return value

    def blank(self, field: "Field") -> Any:
        """What an empty list stands for in such a field."""
        return []

    def dtype_of(self, value: Any) -> str | None:
        return None

    def shape_of(self, value: Any) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def bytes_of(self, value: Any) -> int:
        """Roughly."""

    @abstractmethod
    def store(self, value: Any, place: Place) -> list[Any]:
        """JSON from which `load` can make the value again, with the buffers that it placed."""

    @abstractmethod
    def load(self, stored: list[Any], entry: memoryview) -> Any: ...

    def form_of(self, value: Any) -> Hashable:
        """Equal for the values that `pack` can take together."""
        return self

    @abstractmethod
    def pack(self, values: Sequence[Any]) -> "PackedValues":
        """Flat buffers for the wire. The result's own kind says how they are collated."""

    def form(self, packed: "PackedValues") -> str:
        held = _dtype_name(packed.values.dtype) if packed.lengths is None else self
        return f"{'strings' if self.is_strings else held} with {packed.shapes.shape[1]} axes"

    def counts(self, packed: "PackedValues") -> Array:
        """How many of the packed strings, or else values, each sample has."""
        counts: Array = packed.shapes.prod(axis=1)
        return counts

    def like(self, blanks: "PackedValues", model: "PackedValues") -> "PackedValues":
        """Samples that were empty lists, in the form of others that are of this kind."""
        return blanks

    def admit(
        self, parts: Sequence["PackedValues"], collation: "Collation"
    ) -> Sequence["PackedValues"]:
        """A batch's parts, with those of other kinds that can join this one's packed as it is."""
        return parts

    def collate(self, parts: Sequence["PackedValues"], collation: "Collation") -> Column:
        """One batch's values, from parts that have one form."""
        raise NotImplementedError(f"{self} should be packed as a kind that can be collated")


def refuse_undecoded(name: str, kind: Kind | None) -> None:
    if kind and kind.only_for:
        raise SpecError(f"{name!r} is {kind.only_for}; add that op, or drop it")


def kind_named(name: str) -> Kind:
    import_all("feedline_service.fields.kinds")
    if name not in _KINDS:
        raise FeedlineError(f"this Feedline has no field of the kind {name!r}; upgrade it")
    return _KINDS[name]


def kind_of(value: Any) -> Kind:
    import_all("feedline_service.fields.kinds")
    for kind in _KINDS.values():
        if kind.holds(value):
            return kind
    raise TypeError(f"a sample cannot hold a {type(value).__name__}")
