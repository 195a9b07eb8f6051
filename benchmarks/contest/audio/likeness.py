"""Holds a contender's features to Whisper's definition, so that none wins by doing other work."""

from functools import cache

import numpy as np

from contenders.audio.recipe import BANDS, HOP, RATE, WINDOW
from contest.audio.corpora import mono

# Another resampler makes about a hundredth, and an FFT of 512 about a half.
DECIBELS = 1
_DECIBELS_A_UNIT = 40


def _slaney_filters() -> np.ndarray:
    """The scale is linear up to 15 mels, which is 1 kHz, and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(bins, each, [0, 2 / np.ptp(each), 0]) for each in corners])


@cache
def plain_features(file: str) -> np.ndarray:
    samples = np.pad(mono(file, RATE), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(_slaney_filters() @ power.T, 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def decibels_off(file: str, batch: np.ndarray) -> float:
    """The mean difference. Libraries disagree on whether there is one more frame at the end."""
    expected = plain_features(file)
    frames = expected.shape[1]
    if batch.shape not in [(1, BANDS, frames), (1, BANDS, frames + 1)] or batch.dtype != np.float32:
        raise RuntimeError(f"it gives {batch.dtype} {batch.shape} for {frames} frames")
    return float(np.abs(batch[0, :, :frames] - expected).mean() * _DECIBELS_A_UNIT)
