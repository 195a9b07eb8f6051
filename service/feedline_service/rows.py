"""Samples packed field by field into flat buffers, the form in which they leave a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline._wire.tensors import Array


@dataclass(frozen=True)
class Packed:
    """One field of consecutive samples that agree in dtype and number of axes."""

    values: Array
    shapes: Array
    lengths: Array | None = None
    """For strings, the bytes of each one."""
    is_text: bool = False

    @classmethod
    def of(cls, samples: Sequence[Any]) -> Self:
        return (cls._of_arrays if isinstance(samples[0], np.ndarray) else cls._of_strings)(samples)

    @property
    def form(self) -> str:
        """What the samples of one batch must share."""
        kind = self.values.dtype if self.lengths is None else "strings"
        return f"{kind} with {self.shapes.shape[1]} axes"

    @classmethod
    def _of_arrays(cls, samples: Sequence[Array]) -> Self:
        values = np.empty(sum(sample.size for sample in samples), samples[0].dtype)
        start = 0
        for sample in samples:
            # The one copy, which also carries out any transposition or crop that is still a view.
            values[start : start + sample.size].reshape(sample.shape)[...] = sample
            start += sample.size
        return cls(values, np.array([sample.shape for sample in samples], np.int64))

    @classmethod
    def _of_strings(cls, samples: Sequence[Any]) -> Self:
        listed = isinstance(samples[0], list)
        strings = [string for sample in samples for string in sample] if listed else samples
        encoded = [string.encode() if isinstance(string, str) else string for string in strings]
        return cls(
            np.frombuffer(b"".join(encoded), np.uint8),
            np.array([[len(sample)] if listed else [] for sample in samples], np.int64),
            np.array([len(string) for string in encoded], np.int64),
            is_text=not strings or isinstance(strings[0], str),
        )

    def part(self, start: int, stop: int) -> "Packed":
        first, last = (int(self.shapes[:row].prod(axis=1).sum()) for row in (start, stop))
        if self.lengths is None:
            return Packed(self.values[first:last], self.shapes[start:stop])
        values = self.values[self.lengths[:first].sum() : self.lengths[:last].sum()]
        return Packed(values, self.shapes[start:stop], self.lengths[first:last], self.is_text)


@dataclass(frozen=True)
class Rows:
    ids: list[int]
    fields: dict[str, Packed]
    valid: bool = True

    def filler(self) -> "Rows":
        """A copy of the first sample, marked as not to be counted."""
        first = {name: packed.part(0, 1) for name, packed in self.fields.items()}
        return Rows(self.ids[:1], first, valid=False)
