"""What a task gives back."""

from dataclasses import dataclass

from feedline._batch import SkippedSample
from feedline_service.execution.costs import Cost
from feedline_service.fields.packing import PackedValues


@dataclass(frozen=True)
class Rows:
    ids: list[int]
    fields: dict[str, PackedValues]
    valid: bool = True

    def filler(self) -> "Rows":
        """A copy of the first sample, marked as not to be counted."""
        first = {name: packed.first() for name, packed in self.fields.items()}
        return Rows(self.ids[:1], first, valid=False)


Outcome = Rows | SkippedSample
"""A run of good samples, or one bad one."""


Made = tuple[list[Outcome], Cost]
"""The samples in order, and what they took."""
