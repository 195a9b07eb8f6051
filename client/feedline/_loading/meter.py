"""A loader's account of its time."""

from dataclasses import dataclass
from typing import TypedDict


class LoaderStats(TypedDict):
    batches: int
    samples: int
    seconds: float
    """Within iterations: a pause between two epochs is not counted."""
    samples_per_second: float
    bytes_per_second: float
    waiting: float
    """The share of that time in which the trainer waited for a batch."""
    finishing: float
    """The CPU time that normalising and padding took, as a share of it."""


@dataclass
class Meter:
    batches: int = 0
    samples: int = 0
    received_bytes: int = 0
    waited: float = 0.0
    trained: float = 0.0
    finished: float = 0.0

    def stats(self) -> LoaderStats:
        seconds = self.waited + self.trained
        per_second = 1 / seconds if seconds else 0.0
        return LoaderStats(
            batches=self.batches,
            samples=self.samples,
            seconds=seconds,
            samples_per_second=self.samples * per_second,
            bytes_per_second=self.received_bytes * per_second,
            waiting=self.waited * per_second,
            finishing=min(self.finished * per_second, 1.0),
        )
