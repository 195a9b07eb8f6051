"""What a task gives back."""

from dataclasses import dataclass

from feedline._batch import SkippedSample
from feedline_service.execution.costs import Cost
from feedline_service.fields.packing import PackedValues

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 4 << 20


@dataclass(frozen=True)
class Rows:
    ids: list[int]
    fields: dict[str, PackedValues]
    valid: bool = True

    def filler(self) -> "Rows":
        """A copy of the first sample, marked as not to be counted."""
        first = {name: packed.first() for name, packed in self.fields.items()}
        return Rows(self.ids[:1], first, valid=False)

    def repeated(self, times: int) -> list["Rows"]:
        """Small rows are copied into blocks, so that a million are not a million runs."""
        size = sum(packed.nbytes for packed in self.fields.values())
        if times < _BLOCK_ROWS or size > _BLOCK_BYTES // 2:
            return [self] * times
        in_block = min(_BLOCK_ROWS, _BLOCK_BYTES // max(size, 1))
        fields = {name: packed.repeated(in_block) for name, packed in self.fields.items()}
        blocks, rest = divmod(times, in_block)
        return [Rows(self.ids * in_block, fields, self.valid)] * blocks + self.repeated(rest)


Outcome = Rows | SkippedSample
"""A run of good samples, or one bad one."""


Made = tuple[list[Outcome], Cost]
"""The samples in order, and what they took."""
