"""The power spectra of real frames, by float32 operations in an order that `_mel.c` keeps too.

A frame's even and odd samples are taken as one complex signal of half its size. That is transformed
in place by decimation in time, and then parted into the spectrum of the real one.

Rounding shows in a band that is 100 dB below its frame's loudest, here as in Kaldi.
"""

import math
from dataclasses import dataclass

import numpy as np

from feedline._wire.tensors import Array

_Complex = tuple[Array, Array]
"""Real and imaginary parts. NumPy's own complex product is fused on some processors."""

_NEARLY_ZERO = 1e-9
_HALF, _QUARTER, _SIN_120 = np.array([0.5, 0.25, 0.8660254], np.float32)
_COS_72, _COS_144 = np.array([0.309017, -0.809017], np.float32)
_SIN_72, _SIN_144 = np.array([0.95105654, 0.58778524], np.float32)


@dataclass(frozen=True, eq=False)
class Fourier:
    radices: Array
    roots: Array
    """Of unity, clockwise, with one row of a real and an imaginary part for each sample."""
    places: Array
    """Where the passes leave each bin of the complex transform."""

    @classmethod
    def of_size(cls, size: int) -> "Fourier | None":
        """None unless the size is even, and has no prime factor above 5."""
        radices, rest = list[int](), size // 2
        for radix in (4, 2, 3, 5):
            while rest % radix == 0:
                radices.insert(0, radix)
                rest //= radix
        if size % 2 or rest > 1:
            return None
        angles = math.tau * np.arange(size) / size
        roots = np.stack([np.cos(angles), -np.sin(angles)], axis=1).astype(np.float32)
        roots[np.abs(roots) < _NEARLY_ZERO] = 0
        places = np.arange(size // 2, dtype=np.int32).reshape(radices).T.flatten()
        return cls(np.array(radices, np.int32), roots, places)

    def powers(self, frames: Array) -> Array:
        """From `[size, frames]` to `[size / 2 + 1, frames]`."""
        size, bins = len(frames), 1
        real, imaginary = frames[0::2].copy(), frames[1::2].copy()
        for radix in self.radices.tolist():
            # Each block holds one bin of all the shorter transforms so far.
            xs, ys = (part.reshape(bins, radix, -1) for part in (real, imaginary))
            turns = self.places[:bins].argsort() * (size // (bins * radix))
            values = [(xs[:, j], ys[:, j]) for j in range(radix)]
            for j in range(1, radix) if bins > 1 else ():
                values[j] = self._turned(values[j], turns * j)
            for j, result in enumerate(_BUTTERFLIES[radix](*values)):
                xs[:, j], ys[:, j] = result
            bins *= radix
        return self._parted(real, imaginary)

    def _turned(self, value: _Complex, turns: Array) -> _Complex:
        (x, y), cos, sin = value, self.roots[turns, :1], self.roots[turns, 1:]
        return x * cos - y * sin, x * sin + y * cos

    def _parted(self, real: Array, imaginary: Array) -> Array:
        half = len(self.places)
        bins = np.arange(half // 2 + 1)
        (x, y), (u, v) = ((real[at], imaginary[at]) for at in self.places[np.stack([bins, -bins])])
        even, odd = (x + u, y - v), self._turned((y + v, u - x), bins)
        powers = np.empty((half + 1, real.shape[1]), np.float32)
        for rows, (x, y) in ((bins, _plus(even, odd)), (half - bins, _minus(even, odd))):
            powers[rows] = (x * x + y * y) * _QUARTER
        return powers


def _plus(a: _Complex, b: _Complex) -> _Complex:
    return a[0] + b[0], a[1] + b[1]


def _minus(a: _Complex, b: _Complex) -> _Complex:
    return a[0] - b[0], a[1] - b[1]


def _times(a: _Complex, factor: np.float32) -> _Complex:
    return a[0] * factor, a[1] * factor


def _crossed(a: _Complex, b: _Complex) -> tuple[_Complex, _Complex]:
    """a - ib and a + ib."""
    return (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])


def _of_two(*x: _Complex) -> list[_Complex]:
    return [_plus(x[0], x[1]), _minus(x[0], x[1])]


def _of_three(*x: _Complex) -> list[_Complex]:
    both = _plus(x[1], x[2])
    rest = _crossed(_minus(x[0], _times(both, _HALF)), _times(_minus(x[1], x[2]), _SIN_120))
    return [_plus(x[0], both), *rest]


def _of_four(*x: _Complex) -> list[_Complex]:
    even, odd = _plus(x[0], x[2]), _plus(x[1], x[3])
    first, third = _crossed(_minus(x[0], x[2]), _minus(x[1], x[3]))
    return [_plus(even, odd), first, _minus(even, odd), third]


def _of_five(*x: _Complex) -> list[_Complex]:
    outer, inner = _plus(x[1], x[4]), _plus(x[2], x[3])
    outer_gap, inner_gap = _minus(x[1], x[4]), _minus(x[2], x[3])
    first, fourth = _crossed(
        _plus(x[0], _plus(_times(outer, _COS_72), _times(inner, _COS_144))),
        _plus(_times(outer_gap, _SIN_72), _times(inner_gap, _SIN_144)),
    )
    second, third = _crossed(
        _plus(x[0], _plus(_times(outer, _COS_144), _times(inner, _COS_72))),
        _minus(_times(outer_gap, _SIN_144), _times(inner_gap, _SIN_72)),
    )
    return [_plus(x[0], _plus(outer, inner)), first, second, third, fourth]


_BUTTERFLIES = {2: _of_two, 3: _of_three, 4: _of_four, 5: _of_five}
