"""The part of a recording that a manifest names, and which samples that is."""

import math
from dataclasses import dataclass

from feedline_service.core.extents import Stretch

ROUNDING_SECONDS = 0.01
"""How far NeMo's manifests may understate a whole file's duration."""
OVERSHOOT_SECONDS = 0.5
"""How far past its recording's end a segment may reach, as in Kaldi."""


@dataclass(frozen=True)
class Segment(Stretch):
    start: float = 0.0
    seconds: float = math.inf
    channels: tuple[int, ...] = ()
    """Which to keep, counted from 0, unless all are."""
    by_nemo: bool = False
    """NeMo rounds times down to samples. Lhotse and Kaldi round them half up."""

    def bounds(self, rate: int, frames: int | None) -> tuple[int, int | None]:
        """Its first sample and the one after its last. None stands for the recording's end."""
        first = self._in_samples(self.start, rate)
        is_all = self.by_nemo and not self.start and frames is not None
        if math.isinf(self.seconds) or (
            is_all and 0 <= (frames or 0) / rate - self.seconds < ROUNDING_SECONDS
        ):
            return first, None
        return first, first + self._in_samples(self.seconds, rate)

    def _in_samples(self, seconds: float, rate: int) -> int:
        return int(seconds * rate) if self.by_nemo else int(round(seconds * rate, 8) + 0.5)


def most_seconds(start: float, seconds: float, by_nemo: bool) -> float:
    """How long a segment with these times can turn out, but for rounding to a sample."""
    return seconds + ROUNDING_SECONDS * (by_nemo and not start)
