"""Gaussian noise that is the same under every version of NumPy."""

from functools import cache
from statistics import NormalDist

import numpy as np

from feedline._wire.tensors import Array

_LEVELS = 1 << 16


def dithered(samples: Array, deviation: float, seed: int) -> Array:
    # NumPy guarantees PCG64's raw stream, though not the distributions that it makes from one.
    words = np.random.PCG64(seed).random_raw(-(-samples.size // 4))
    levels = words.astype("<u8", copy=False).view("<u2")[: samples.size]
    noise: Array = _quantiles().take(levels).reshape(samples.shape)
    noise *= np.float32(deviation)
    noise += samples
    return noise


@cache
def _quantiles() -> Array:
    shares = (np.arange(_LEVELS) + 0.5) / _LEVELS
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())), np.float32)
