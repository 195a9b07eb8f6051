"""Windows and mel filters. Each is made in float64, and rounded so that it is alike everywhere."""

import math
from dataclasses import dataclass

import numpy as np

from feedline._wire.tensors import Array

_GRID = 2.0**32
_COSINES = {
    "rectangular": (1.0,),
    "hamming": (0.54, -0.46),
    "blackman": (0.42, -0.5, 0.08),
    **dict.fromkeys(("hann", "hanning", "povey", "sine"), (0.5, -0.5)),
}
_POWERS_OF_HANN = {"povey": 0.85, "sine": 0.5}
# Slaney's scale is linear up to its knee, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _MELS_PER_LOG = 1000.0, 15.0, 27 / math.log(6.4)


def _settled(values: Array) -> Array:
    """Without the last bits, which vary with the maths library and are all there is near zero."""
    rounded: Array = np.round(values * _GRID) / _GRID + 0.0
    return rounded


def window_named(name: str, length: int, is_periodic: bool) -> Array:
    angles = math.tau * np.arange(length) / (length if is_periodic else length - 1)
    window = sum(weight * np.cos(turns * angles) for turns, weight in enumerate(_COSINES[name]))
    return _settled(np.maximum(window, 0) ** _POWERS_OF_HANN.get(name, 1))


@dataclass(frozen=True, eq=False)
class Filters:
    spans: Array
    """Each band's first bin, and how many it has, as int32."""
    weights: Array
    """Of those bins, for one band after another."""

    @property
    def empty(self) -> int:
        return int(np.count_nonzero(self.spans[:, 1] == 0))


def mel_filters(
    bands: int, size: int, rate: int, low: float, high: float, scale: str, equal_areas: bool = False
) -> Filters:
    """Triangles over the bins of an FFT. On the `kaldi` scale their sides are straight in mels."""
    lowest, highest = _mels(np.array([low, high]), scale)
    corners = np.linspace(lowest, highest, bands + 2)
    if scale == "kaldi":
        bins = _mels(np.arange(size // 2) * (rate / size), scale)
    else:
        # As in torchaudio, the last bin counts as half the rate even where the size is odd.
        bins, corners = np.linspace(0, rate // 2, size // 2 + 1), _hertz(corners, scale)
    spans, weights = [], []
    for left, peak, right in zip(corners, corners[1:], corners[2:], strict=False):
        first, stop = bins.searchsorted([left, right])
        near = bins[first:stop]
        heights = _settled(
            np.minimum((near - left) / (peak - left), (right - near) / (right - peak))
        )
        kept = np.flatnonzero(heights > 0)
        spans.append((first + kept[0], len(kept)) if len(kept) else (0, 0))
        weights.append(heights[kept] * (2 / (right - left) if equal_areas else 1))
    return Filters(np.array(spans, np.int32), np.concatenate(weights).astype(np.float32))


def _mels(hertz: Array, scale: str) -> Array:
    """HTK's scale and Kaldi's differ only by a factor, which changes no filter."""
    above = _KNEE_MELS + _MELS_PER_LOG * np.log(np.maximum(hertz / _KNEE_HERTZ, 1))
    slaney = np.where(hertz < _KNEE_HERTZ, hertz * _KNEE_MELS / _KNEE_HERTZ, above)
    return slaney if scale == "slaney" else np.log1p(hertz / 700)


def _hertz(mels: Array, scale: str) -> Array:
    above = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    slaney = np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)
    return slaney if scale == "slaney" else 700 * np.expm1(mels)
