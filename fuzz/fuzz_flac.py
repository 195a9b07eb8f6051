"""The FLAC extension touches only its own memory, and declines or gives libsndfile's samples."""

import io
import itertools
from collections.abc import Iterator

import numpy as np
import soundfile
from _flac import decode  # The build that run.py makes, with sanitizers.
from driver import fuzz

FIRST_FRAME = 42


def check(data: bytes) -> None:
    """Most changes would only fail the checksum, so that of a lone frame is made good."""
    file = data[:-2] + crc16(data[FIRST_FRAME:-2]).to_bytes(2)
    length, channels = int.from_bytes(file[24:26]), (sum(file[20:21]) >> 1 & 7) + 1
    if not decode(file, ours := np.empty((channels, length), np.float32)):
        return
    try:
        opened = soundfile.SoundFile(io.BytesIO(file))
    except soundfile.LibsndfileError:  # It reads the header first, so the extension gets no turn.
        return
    with opened:
        opened.seekable = lambda: False
        assert np.array_equal(opened.read(length, "float32", always_2d=True).T, ours)


def crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ 0x8005 * (crc >> 15)) & 0xFFFF
    return crc


def seeds() -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    kinds = itertools.product((1, 2), (20, 96), (0, 0.01, 0.5), ("PCM_16", "PCM_24"), (0, 1))
    for channels, count, noise, depth, level in kinds:
        samples = np.sin(np.arange(count) / 3)[:, None] / 2 + rng.random((count, channels)) * noise
        soundfile.write(file := io.BytesIO(), samples, 16_000, depth, None, "FLAC", True, level)
        data = file.getvalue()
        yield b"fLaC\x80" + data[5:FIRST_FRAME] + data[data.index(b"\xff\xf8", FIRST_FRAME) :]


fuzz(check, seeds())
