"""What a task asks for."""

from collections.abc import Sequence
from typing import NamedTuple


class Picks(NamedTuple):
    """Some samples of one epoch."""

    seed: int
    epoch: int
    ids: Sequence[int]
    occurrences: Sequence[int]
    """How often each id has come before in the epoch."""

    def part(self, start: int, stop: int) -> "Picks":
        return Picks(self.seed, self.epoch, self.ids[start:stop], self.occurrences[start:stop])

    def singly(self) -> list["Picks"]:
        pairs = zip(self.ids, self.occurrences, strict=True)
        return [Picks(self.seed, self.epoch, (each,), (occurrence,)) for each, occurrence in pairs]
