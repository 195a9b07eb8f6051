"""Waveforms as WAV files that any browser plays, made with no library of the audio extra."""

import io
import math
import wave

import numpy as np

from feedline._wire.tensors import Array

_FULL_SCALE = 1 << 15
_LEAST_RATE = 8000  # Browsers refuse some that are lower.


def as_wav(channels: Array, rate: int) -> bytes:
    """Of [channels, samples], in 16 bits. What lies beyond -1 to 1 is clipped."""
    repeats = math.ceil(_LEAST_RATE / rate)
    levels = np.rint(np.nan_to_num(channels.T.clip(-1, 1).astype(np.float32)) * _FULL_SCALE)
    frames = levels.clip(max=_FULL_SCALE - 1).astype(np.int16).repeat(repeats, axis=0)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((len(channels), frames.itemsize, rate * repeats, 0, "NONE", ""))
        writer.writeframes(frames.tobytes())
    return file.getvalue()


def from_wav(file: bytes) -> tuple[Array, int]:
    """Undoes `as_wav`."""
    with wave.open(io.BytesIO(file)) as reader:
        levels = np.frombuffer(reader.readframes(reader.getnframes()), np.int16)
        channels = levels.reshape(-1, reader.getnchannels()).T / np.float32(_FULL_SCALE)
        return channels, reader.getframerate()
