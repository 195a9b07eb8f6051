"""The log of each frame's mel spectrum, in the same bytes on every processor.

So there is no matrix product here, no `sum` and no `np.log`, whose rounding varies. `_mel.c` does
the same float32 operations in the same order, on several frames at a time.
"""

import platform
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline._wire.tensors import Array
from feedline_service.media.audio.fourier import Fourier
from feedline_service.media.audio.spectral_tables import Filters

try:
    from feedline_service.media.audio._mel import log_mel
except ImportError:
    log_mel = None  # type: ignore[assignment]

CAN_USE_VECTORS = log_mel is not None
_VALUES_AT_ONCE = 1 << 17
_ROOT_OF_HALF = np.int32(0x3F3504F3)
_FRACTION_BITS = np.int32(23)
_ONE, _LOG_OF_TWO = np.array([1, 0.6931472], np.float32)
_SERIES = np.array([2 / 9, 2 / 7, 2 / 5, 2 / 3, 2], np.float32)


@dataclass(frozen=True, eq=False)
class MelAnalysis:
    """A band's value is `gain * ln(max(sum + offset, floor))`."""

    window: Array
    size: int
    """Of the FFT. Zeros follow a shorter window."""
    hop: int
    filters: Filters
    floor: float
    offset: float = 0.0
    gain: float = 1.0
    scale: float = 1.0
    preemphasis: float = 0.0
    removes_mean: bool = False
    has_energy: bool = False
    takes_magnitudes: bool = False

    @cached_property
    def fourier(self) -> Fourier | None:
        return Fourier.of_size(self.size)

    @property
    def implementations(self) -> set[str]:
        return set() if self.fourier else {f"numpy {np.__version__}'s FFT on {platform.machine()}"}

    @property
    def rows(self) -> int:
        return self.has_energy + len(self.filters.spans)

    def fill(self, target: Array, samples: Array) -> None:
        """`target` is `[rows, frames]`. A frame gives NaN if its spectrum is not finite."""
        if log_mel is not None and (fourier := self.fourier):
            spans, weights = self.filters.spans, self.filters.weights
            tables = self.window, fourier.radices, fourier.roots, fourier.places, spans, weights
            numbers = self.scale, self.preemphasis, self.offset, self.floor, self.gain
            choices = self.removes_mean, self.has_energy, self.takes_magnitudes
            log_mel(target, np.ascontiguousarray(samples), tables, self.hop, numbers, choices)
            return
        frames = sliding_window_view(samples, len(self.window))[:: self.hop][: target.shape[1]]
        at_once = max(_VALUES_AT_ONCE // self.size, 1)
        with np.errstate(all="ignore"):
            for first in range(0, len(frames), at_once):
                part = slice(first, first + at_once)
                target[:, part] = self._logs(self._sums(frames[part].T))

    def _sums(self, frames: Array) -> Array:
        frames = np.multiply(frames, np.float32(self.scale), order="C")
        sums = np.zeros((self.rows, frames.shape[1]), np.float32)
        if self.removes_mean:
            frames -= np.add.accumulate(frames)[-1] / np.float32(len(frames))
        if self.has_energy:
            sums[0] = np.add.accumulate(frames * frames)[-1]
        if self.preemphasis:
            frames -= np.concatenate([frames[:1], frames[:-1]]) * np.float32(self.preemphasis)
        padded = np.zeros((self.size, frames.shape[1]), np.float32)
        np.multiply(frames, self.window[:, None], out=padded[: len(frames)])
        powers = self.fourier.powers(padded) if self.fourier else _powers_of_any_size(padded)
        powers = np.sqrt(powers) if self.takes_magnitudes else powers
        firsts, counts = self.filters.spans.T
        starts = np.cumsum(counts) - counts
        for place in range(counts.max()):
            bands = np.flatnonzero(counts > place)
            weights = self.filters.weights[starts[bands] + place, None]
            sums[bands + self.has_energy] += powers[firsts[bands] + place] * weights
        return sums

    def _logs(self, sums: Array) -> Array:
        """The exponent's log, and that of a fraction near 1 by the series of 2 artanh."""
        values = np.maximum(sums + np.float32(self.offset), np.float32(self.floor))
        exponent = (values.view(np.int32) - _ROOT_OF_HALF) >> _FRACTION_BITS
        fraction = (values.view(np.int32) - (exponent << _FRACTION_BITS)).view(np.float32)
        ratio = (fraction - _ONE) / (fraction + _ONE)
        square, series = ratio * ratio, _SERIES[0]
        for term in _SERIES[1:]:
            series = series * square + term
        zero_if_finite = values - values
        logs: Array = exponent.astype(np.float32) * _LOG_OF_TWO + zero_if_finite + series * ratio
        return logs * np.float32(self.gain)


def _powers_of_any_size(frames: Array) -> Array:
    spectra = np.fft.rfft(frames.astype(np.float64), axis=0)
    powers: Array = (spectra.real * spectra.real + spectra.imag * spectra.imag).astype(np.float32)
    return powers
