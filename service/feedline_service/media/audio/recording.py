"""A file of sound whose header has been read, and which is known not to be cut short."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from feedline._specs.values import MAX_SAMPLE_RATE
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError

_LEAST_SAMPLE_RATE = 100


@dataclass(frozen=True)
class Recording(ABC):
    rate: int
    channels: int
    frames: int | None
    """The samples in each channel, unless only decoding can tell."""
    is_lossless: bool
    """If so, a part that is read by itself has the very samples that it has in the whole."""
    has_floats: bool
    """Whether it stores its samples as such, so that they may be anything."""

    def __post_init__(self) -> None:
        if not _LEAST_SAMPLE_RATE <= self.rate <= MAX_SAMPLE_RATE or self.channels < 1:
            raise BadSampleError(
                f"the audio is damaged: it claims {self.channels} channel(s) at {self.rate:,} Hz"
            )
        if self.frames == 0:
            raise BadSampleError("the recording is empty")

    @abstractmethod
    def read(self, first: int, end: int) -> Array:
        """Float32 `[channels, samples]`. `end` is within `frames`, or else may be past the last."""
