"""Recordings that libsndfile decodes: WAV, AIFF, SPHERE, FLAC, MP3, Vorbis and Opus."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.extents import File, FileReader, Shifted
from feedline_service.core.failures import BadSampleError
from feedline_service.media.audio import ogg
from feedline_service.media.audio.containers import Container
from feedline_service.media.audio.libraries import library
from feedline_service.media.audio.mp3 import WIDEST_RATIO, uncounted_samples
from feedline_service.media.audio.recording import Recording

try:
    from feedline_service.media.audio._flac import decode as decode_flac
except ImportError:
    decode_flac = None  # type: ignore[assignment]

CAN_DECODE_FLAC = decode_flac is not None
_FLOATS = ("FLOAT", "DOUBLE")
_PLAIN = ("PCM_", "ULAW", "ALAW", *_FLOATS)
_FLAC_START = b"fLaC\0\0\0\x22"
_UNKNOWN_LENGTH = 1 << 62
_RUN_UP_SECONDS = 1  # A lossy decoder that is put down in mid-stream needs a while to settle.
_FLAC_TAIL = 1 << 14  # Samples. libFLAC takes thousands of reads to seek into the last frame.
_BLOCK = 1 << 16


@dataclass(frozen=True)
class SoundFile(Recording):
    file: File
    container: Container
    can_seek: bool

    @classmethod
    def of(cls, file: File, container: Container, start: int) -> "SoundFile":
        counted = uncounted_samples(file, start) if container == "mp3" else None
        if start or counted:
            # libsndfile stops at the length that it guesses from the size, so that must be ample.
            file = Shifted(file, start, WIDEST_RATIO * len(file) if counted else 0)
        with _opened(file) as it:
            frames = counted or (it.frames if 0 <= it.frames < _UNKNOWN_LENGTH else None)
            is_plain, can_seek = it.subtype.startswith(_PLAIN), bool(frames and it.can_seek())
            traits = is_plain, it.subtype in _FLOATS
            return cls(it.samplerate, it.channels, frames, *traits, file, container, can_seek)

    def read(self, first: int, end: int) -> Array:
        is_all = self.container == "flac" and (first, end) == (0, self.frames)
        if not is_all:
            return self._by_libsndfile(first, end)
        file, whole = bytes(self.file), np.empty((self.channels, end), np.float32)
        if CAN_DECODE_FLAC and decode_flac(file, whole):
            return whole
        if file.find(_FLAC_START, 1) > 0:
            raise BadSampleError("it joins several FLAC files, of which one would be heard")
        return replace(self, file=file)._by_libsndfile(first, end)

    def _by_libsndfile(self, first: int, end: int) -> Array:
        run_up = 0 if self.is_lossless else _RUN_UP_SECONDS * self.rate
        start = max(first - run_up, 0) if self.can_seek else 0
        is_ogg = self.container == "ogg"
        with _opened(Shifted(self.file, 0) if is_ogg else self.file) as it:
            if self.container == "flac" and self.frames:
                start = min(start, near_end := max(self.frames - _FLAC_TAIL, 0))
                if end < self.frames:  # Only its end shows whether it is cut short.
                    it.seek(near_end)
                    self._check_reached(near_end + len(it.read(_FLAC_TAIL)), self.frames)
                it.seek(start)
            elif start:
                it.seek(start)
            samples = it.read(end - start, "float32", True) if self.frames else _up_to(it, end)
            if is_ogg:  # A part is found by its pages' times, so only what led up to it matters.
                run = it.name.last_run
                stop = len(self.file) if end == self.frames else run.stop
                ogg.check_pages(self.file, range(run.start if start else 0, stop))
        self._check_reached(start + len(samples), end)
        part: Array = samples[first - start :].T
        return part

    def _check_reached(self, reached: int, end: int) -> None:
        if self.frames and reached < end:
            raise BadSampleError(
                f"the audio is cut short or damaged: it has {reached:,} of {self.frames:,} samples"
            )


def _up_to(opened: Any, end: int) -> Array:
    """For a file of unknown length, whose memory is taken only as it is needed."""
    blocks = [opened.read(min(_BLOCK, end), "float32", True)]
    while len(blocks[-1]) == _BLOCK:
        blocks.append(opened.read(min(_BLOCK, end - _BLOCK * len(blocks)), "float32", True))
    return np.concatenate(blocks)


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    reader = io.BytesIO(file) if isinstance(file, bytes) else FileReader(file)
    try:
        with _file_class()(reader) as opened:
            yield opened
    except library("soundfile").LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        reason = "not all of it can be reached" if "psf_fseek" in reason else reason
        raise BadSampleError(f"the audio is cut short or damaged: {reason}") from None
    finally:
        if isinstance(reader, FileReader) and reader.failure:
            raise reader.failure


@cache
def _file_class() -> Any:
    """soundfile seeks after each read of a file that can, which costs time and garbles MP3."""
    base = library("soundfile").SoundFile
    return type("Straight", (base,), {"can_seek": base.seekable, "seekable": lambda _: False})
