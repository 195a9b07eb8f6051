"""Recordings that FFmpeg decodes: M4A, WebM, and the sound tracks of videos."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.audio.containers import check_size
from feedline_service.media.audio.recording import Recording
from feedline_service.media.video.ffmpeg import opened, packets_in
from feedline_service.media.video.lengths import declared_bytes

_RUN_UP_SECONDS = 1
_SLACK_SECONDS = 0.25  # A header may count an encoder's delay, which decoding leaves out.


@dataclass(frozen=True)
class Track(Recording):
    file: File
    limits: Limits
    origin: float
    """The time of its first sample, by the container's clock."""

    @classmethod
    def of(cls, file: File, limits: Limits) -> "Track":
        check_size(file, declared_bytes(read_part(file, 0, 256)))
        with opened(file, limits, "audio") as stream:
            is_mp4 = "mp4" in stream.container.format.name
            if is_mp4 and len(entries := stream.index_entries):
                check_size(file, entries[-1].pos + entries[-1].size)
            # A header may give half the rate, or one channel where there are two.
            if (first := next(_frames(stream), None)) is None:
                raise BadSampleError("the recording is empty")
            rate, channels = first.sample_rate, first.layout.nb_channels
            frames = round((stream.duration or 0) * stream.time_base * rate * is_mp4) or None
            return cls(rate, channels, frames, False, False, file, limits, _time(first))

    def read(self, first: int, end: int) -> Array:
        with opened(self.file, self.limits, "audio") as stream:
            at, frames = self._from_before(first, stream)
            parts = [np.empty((self.channels, 0), np.float32)]
            for frame in frames:
                if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise BadSampleError("the audio's rate or channels change part of the way")
                if at + frame.samples > first:
                    parts.append(_floats(frame)[:, max(first - at, 0) : end - at])
                if (at := at + frame.samples) >= end:
                    break
        if self.frames and at < end - _SLACK_SECONDS * self.rate:
            raise BadSampleError(
                f"the audio is cut short or damaged: it has {at:,} of {self.frames:,} samples"
            )
        return np.concatenate(parts, axis=1)

    def _from_before(self, first: int, stream: Any) -> tuple[int, Iterator[Any]]:
        """Frames from some way before a sample, and the number of the sample that they start at."""
        has_index = any(name in stream.container.format.name for name in ("mp4", "matroska"))
        if not has_index or (seconds := first / self.rate - _RUN_UP_SECONDS) <= 0:
            return 0, _frames(stream)
        stream.container.seek(int((self.origin + seconds) / stream.time_base), stream=stream)
        if (frame := next(frames := _frames(stream), None)) is None:
            return first, frames
        if (at := round((_time(frame) - self.origin) * self.rate)) > first:
            raise BadSampleError(f"the audio has a gap at {first / self.rate:.2f} s")
        return at, chain([frame], frames)


def _frames(stream: Any) -> Iterator[Any]:
    for packet in chain(packets_in(stream), [None]):
        yield from stream.codec_context.decode(packet)


def _time(frame: Any) -> float:
    return float(frame.time or 0)


def _floats(frame: Any) -> Array:
    values: Array = frame.to_ndarray()
    if not frame.format.is_planar:
        values = values.reshape(frame.samples, -1).T
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    half = np.float32(2.0 ** (8 * values.itemsize - 1))
    scaled: Array = values.astype(np.float32) / half - np.float32(values.dtype.kind == "u")
    return scaled
