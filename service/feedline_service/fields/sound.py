"""What is known about a field that runs along time: a waveform, or features made from one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Sound:
    sample_rate: int | str
    """Where each file keeps its own, this is the key under which the sample holds it."""
    hop: int = 0
    """The waveform's samples from one frame of features to the next. 0 for the waveform itself."""
    time_axis: int = -1
    bands: int = 0
    """Of features, if known. It shows whether users' code has moved their axes since."""
    stretch: float = 1.0
    seconds: float = 0.0
    """It lasts no longer than this, or than its recording times `stretch` if that is more."""

    def rate_in(self, sample: Mapping[str, Any]) -> int:
        rate = self.sample_rate
        return int(sample[rate]) if isinstance(rate, str) else rate

    @property
    def fixed_rate(self) -> int | None:
        return None if isinstance(self.sample_rate, str) else self.sample_rate

    def either(self, other: "Sound") -> "Sound | None":
        """What holds for both, unless they differ in more than length."""
        most = replace(
            self, stretch=max(self.stretch, other.stretch), seconds=max(self.seconds, other.seconds)
        )
        return most if most == replace(other, stretch=most.stretch, seconds=most.seconds) else None
