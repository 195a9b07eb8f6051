"""From a file, or a segment of one, to its waveform."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.doubts import doubt
from feedline_service.core.extents import Extent, Shifted
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits, flag_of
from feedline_service.media.audio.containers import container_of
from feedline_service.media.audio.libraries import library
from feedline_service.media.audio.recording import Recording
from feedline_service.media.audio.segment import OVERSHOOT_SECONDS, Segment
from feedline_service.media.audio.sndfile import SoundFile
from feedline_service.media.audio.tracks import Track
from feedline_service.media.video.excerpt import Excerpt

_FAR_TOO_LOUD = 16


@dataclass(frozen=True)
class Undecoded:
    """A waveform whose samples are still in their file."""

    recording: Recording
    first: int
    end: int | None
    """None for the end of a recording whose length is unknown."""
    channels: tuple[int, ...]
    rate: int
    mono: bool
    limits: Limits
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)

    @classmethod
    def of(cls, value: Any, limits: Limits, rate: int | None, mono: bool) -> "Undecoded":
        """Of a field's value. It reads the header, and holds that to the limits."""
        segment = _as_segment(value)
        container, start = container_of(file := segment.file)
        recording = (
            Track.of(Shifted(file, start), limits)
            if container == "other"
            else SoundFile.of(file, container, start)
        )
        if (channel := max(segment.channels, default=0)) >= recording.channels:
            raise BadSampleError(f"it has {recording.channels} channel(s), so none is {channel}")
        first, end = segment.bounds(recording.rate, frames := recording.frames)
        if frames:
            _check_within(first, end or frames, frames, recording.rate)
            end = frames if end is None else min(end, frames)
        found = cls(recording, first, end, segment.channels, rate or recording.rate, mono, limits)
        if end is not None:
            found._check_limits(end - first)
        return found

    @property
    def has_exact_parts(self) -> bool:
        """Whether `part` gives the samples that cutting the whole would."""
        recording = self.recording
        return bool(recording.is_lossless and recording.frames and self.rate == recording.rate)

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.end is not None
        count = (self.end - self.first) * self.rate // self.recording.rate
        return (count,) if self.mono else (len(self.channels) or self.recording.channels, count)

    @property
    def seconds(self) -> float:
        """By the header. If that does not say, the recording is decoded."""
        count = self._read().shape[1] if self.end is None else self.end - self.first
        return count / self.recording.rate

    def part(self, first: int, count: int) -> "Undecoded":
        """At most so many samples, counted at the recording's own rate."""
        assert self.end is not None
        start = self.first + first
        return replace(self, first=start, end=min(start + count, self.end))

    def compute(self) -> Array:
        samples = self._read()
        if self.channels:
            samples = samples[list(self.channels)]
        if self.mono:
            samples = _averaged(samples)
        is_within = self.recording.is_lossless and not self.recording.has_floats
        is_loud = not is_within and _checked_peak(samples) > 1 and self.recording.has_floats
        if self.rate != self.recording.rate:
            samples, is_within = resampled(samples, self.recording.rate, self.rate), False
        # Codecs and filters overshoot. A file of floats that does so itself is left as it is.
        return np.ascontiguousarray(samples if is_within or is_loud else samples.clip(-1, 1))

    def _read(self) -> Array:
        recording, limits = self.recording, self.limits
        most = min(
            int(limits.max_audio_seconds * recording.rate),
            limits.max_sample_bytes // (recording.channels * self.dtype.itemsize),
        )
        samples = recording.read(self.first, self.end or self.first + most + 1)
        self._check_limits(count := samples.shape[1])
        if not recording.frames:
            last = self.first + count
            _check_within(self.first, self.end or last, last, recording.rate)
        return samples

    def _check_limits(self, count: int) -> None:
        recording, limits = self.recording, self.limits
        if count < 1:
            raise BadSampleError("there are no samples in that part of the recording")
        if (seconds := count / recording.rate) > limits.max_audio_seconds:
            raise BadSampleError(
                f"audio of {seconds:,.0f} seconds or more is above the limit of "
                f"{limits.max_audio_seconds:,.0f} ({flag_of('max_audio_seconds')})"
            )
        values = int(seconds * max(self.rate, recording.rate) + 0.5) * recording.channels
        check_values(values, limits)


def check_values(count: int, limits: Limits) -> None:
    if excess := limits.excess("max_sample_bytes", count * Undecoded.dtype.itemsize):
        raise BadSampleError(f"the audio would take {excess}")


def header_of(value: Any, limits: Limits) -> Undecoded:
    """Of a field's file or segment, even one that is too long to decode."""
    endless = replace(limits, max_audio_seconds=1e12, max_sample_bytes=1 << 62)
    return replace(Undecoded.of(value, endless, None, mono=False), limits=limits)


def seconds_of(value: Any, limits: Limits) -> float:
    return header_of(value, limits).seconds


def resampled(samples: Array, rate: float, new_rate: float) -> Array:
    """Along the last axis, as librosa does it by default."""
    result: Array = library("soxr").resample(samples.T, rate, new_rate, "HQ").T
    if not result.size:
        raise BadSampleError("the audio is too short to have a sample at the new rate")
    return result


def _averaged(channels: Array) -> Array:
    """Row by row, which for interleaved samples is many times quicker than `mean`."""
    total: Array = sum(channels[1:], channels[0])
    return total if len(channels) == 1 else total / len(channels)


def _as_segment(value: Any) -> Segment:
    if isinstance(value, Excerpt):
        return Segment(value.file, value.start, value.end - value.start)
    if isinstance(value, Segment):
        return value
    return Segment(value if isinstance(value, Extent) else bytes(value))


def _check_within(first: int, end: int, frames: int, rate: int) -> None:
    if first >= frames or end > frames + OVERSHOOT_SECONDS * rate:
        raise BadSampleError(
            f"the recording ends by {frames / rate:.2f} s, but the segment runs from "
            f"{first / rate:.2f} to {end / rate:.2f} s"
        )


def _checked_peak(samples: Array) -> float:
    if not math.isfinite(peak := max(float(samples.max()), -float(samples.min()))):
        raise BadSampleError("the audio is damaged: some samples are not numbers")
    if peak > _FAR_TOO_LOUD:
        doubt("some recordings hold floats far outside -1 to 1; scale them in an op of your own")
    return peak
