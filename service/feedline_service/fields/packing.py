"""One field of several samples in flat buffers, the form in which they leave a worker."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.fields.kind import Kind, kind_of


@dataclass(frozen=True)
class PackedValues:
    kind: Kind
    values: Array
    shapes: Array
    lengths: Array | None = None
    """The bytes of each string, if `values` holds strings."""
    members: Mapping[str | int, "PackedValues"] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(values: Sequence[Any]) -> "PackedValues":
        return kind_of(values[0]).pack(values)

    @classmethod
    def of_strings(cls, kind: Kind, strings: Sequence[bytes], shapes: Sequence[Any]) -> Self:
        values, lengths = np.frombuffer(b"".join(strings), np.uint8), list(map(len, strings))
        return cls(kind, values, np.array(shapes, np.int64), np.array(lengths, np.int64))

    @property
    def form(self) -> str:
        """What the samples of one batch must share."""
        return self.kind.form(self)

    @property
    def is_blank(self) -> bool:
        """Only empty lists, which do not show what they would have held."""
        return self.lengths is not None and not self.lengths.size

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(member.nbytes for member in self.members.values())

    def sizes(self) -> Array:
        """Each sample's bytes."""
        counts = self.kind.counts(self)
        if self.lengths is None:
            return sum(
                (each.sizes() for each in self.members.values()), counts * self.values.itemsize
            )
        ends: Array = np.append(0, self.lengths.cumsum())[counts.cumsum()]
        return np.ediff1d(ends, to_begin=ends[0])

    def first(self) -> "PackedValues":
        count = int(self.kind.counts(self)[0])
        lengths = None if self.lengths is None else self.lengths[:count]
        values = self.values[: count if lengths is None else lengths.sum()]
        members = {key: member.first() for key, member in self.members.items()}
        return PackedValues(self.kind, values, self.shapes[:1], lengths, members)

    def repeated(self, times: int) -> "PackedValues":
        lengths = None if self.lengths is None else np.tile(self.lengths, times)
        members = {key: member.repeated(times) for key, member in self.members.items()}
        values, shapes = np.tile(self.values, times), np.tile(self.shapes, (times, 1))
        return PackedValues(self.kind, values, shapes, lengths, members)

    def parts(self, name: str) -> Iterator[tuple[str, "PackedValues"]]:
        """Itself and all that is within it, each with its name for messages."""
        yield name, self
        for key, member in self.members.items():
            yield from member.parts(f"{name}.{key}")
