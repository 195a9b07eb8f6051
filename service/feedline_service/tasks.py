"""What a task asks of a worker, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline._batch import SkippedSample
from feedline_service.costs import Cost
from feedline_service.rows import Rows


@dataclass(frozen=True)
class Draw:
    """Some samples of one epoch."""

    seed: int
    epoch: int
    ids: Sequence[int]
    occurrences: Sequence[int]
    """How often each id has come before in the epoch."""

    def part(self, start: int, stop: int) -> "Draw":
        return Draw(self.seed, self.epoch, self.ids[start:stop], self.occurrences[start:stop])


Outcome = Rows | SkippedSample
"""A run of good samples, or one bad one."""


Made = tuple[list[Outcome], Cost]
"""The samples in order, and what they took."""
