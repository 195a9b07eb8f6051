"""What a task asks for."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Picks:
    """Some samples of one epoch."""

    seed: int
    epoch: int
    ids: Sequence[int]
    occurrences: Sequence[int]
    """How often each id has come before in the epoch."""

    def part(self, start: int, stop: int) -> "Picks":
        return Picks(self.seed, self.epoch, self.ids[start:stop], self.occurrences[start:stop])
