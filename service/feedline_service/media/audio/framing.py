"""Where a waveform's frames lie, and what they hold beyond its ends."""

from dataclasses import dataclass

import numpy as np

from feedline._wire.tensors import Array


@dataclass(frozen=True)
class Framing:
    length: int
    hop: int
    start: int
    """Of the first frame, which is negative if that begins before the waveform."""
    first_at: int
    """The length of waveform that counts as one frame. Each hop more gives another."""
    beyond: str = "constant"
    """One of torch's modes of padding, or `symmetric`."""
    least: int = 1
    """The samples that such padding needs."""

    @property
    def shortest(self) -> int:
        return max(self.first_at, self.least)

    def count(self, samples: int) -> int:
        return (samples - self.first_at) // self.hop + 1

    def covered(self, samples: Array) -> Array:
        """From the start of the first frame to the end of the last."""
        count = len(samples)
        stop = self.start + (self.count(count) - 1) * self.hop + self.length
        within = samples[max(self.start, 0) : max(stop, 0)]
        if self.start >= 0 and stop <= count:
            return within
        before, after = np.arange(self.start, min(stop, 0)), np.arange(max(self.start, count), stop)
        return np.concatenate([self._at(before, samples), within, self._at(after, samples)])

    def _at(self, places: Array, samples: Array) -> Array:
        count = len(samples)
        if self.beyond == "constant":
            return np.zeros(len(places), np.float32)
        if self.beyond in ("replicate", "circular"):
            return samples.take(places, mode="clip" if self.beyond == "replicate" else "wrap")
        repeats_ends = self.beyond == "symmetric"
        period = 2 * count if repeats_ends else 2 * count - 2
        places = places % period
        mirrored: Array = samples[np.minimum(places, period - repeats_ends - places)]
        return mirrored
