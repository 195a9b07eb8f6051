"""Where the windows of one stretch of one video lie."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.media.video.table import FrameTable

_VIDEO_SLACK = Fraction(2, 1000)  # Containers round a frame's time and length to milliseconds.
_STATED_SLACK = Fraction(1, 10**6)  # A program that writes 0.7 * 3 means 2.1.
_OVERSHOOT = 1.0  # People round an end up to the next second.
_FINEST = 10**6


def _spelt(seconds: float) -> str:
    return np.format_float_positional(seconds, 6, trim="-")


def window_name(start: float, end: float) -> str:
    return (
        f"{_spelt(start)} s to the end"
        if math.isinf(end)
        else f"{_spelt(start)} to {_spelt(end)} s"
    )


def check_stretch(start: float, end: float) -> None:
    if math.isnan(start) or math.isnan(end):
        raise BadSampleError(f"its {'start' if math.isnan(start) else 'end'} is not one number")
    if start < 0:
        raise BadSampleError(f"it starts at {_spelt(start)} s, which is before the video does")
    if end <= start:
        raise BadSampleError(
            f"it ends at {_spelt(end)} s, and starts no sooner, at {_spelt(start)} s"
        )


class Windows:
    """Counts in fractions, so that the thousandth step of 0.1 s begins on the frame at 100 s."""

    def __init__(self, seconds: float, step: float, check_room: Callable[[int], None]) -> None:
        """`check_room` is told how many bytes some windows will take, before they do."""
        self._seconds, self._step, self._check_room = _meant(seconds), _meant(step), check_room

    def within(self, start: float, end: float, table: FrameTable) -> Array:
        """A row of start and end for each. `end` is infinite if it is the video's."""
        duration = table.duration
        is_late = start > 0 and start >= duration - table.stream.slack
        if is_late or duration + _OVERSHOOT <= end < math.inf:
            verb, moment = ("starts", start) if is_late else ("ends", end)
            raise BadSampleError(
                f"it {verb} at {_spelt(moment)} s, but the video lasts only {_spelt(duration)} s"
            )
        first, reach = _meant(start), Fraction(duration) + _VIDEO_SLACK
        if end < math.inf:
            reach = min(reach, Fraction(end) + _STATED_SLACK)
        count = (reach - first - self._seconds) // self._step + 1
        if count < 1:
            return np.array([[start, min(end, duration)]])
        self._check_room(16 * count)
        ends = np.minimum(self._steps(first + self._seconds, count), end)
        return np.stack([self._steps(first, count), ends], axis=1)

    def _steps(self, first: Fraction, count: int) -> Array:
        """Python rounds a quotient of whole numbers correctly, as a frame's time is rounded."""
        unit = math.lcm(first.denominator, self._step.denominator)
        at, step = int(first * unit), int(self._step * unit)
        return np.fromiter(((at + n * step) / unit for n in range(count)), np.float64, count)


def _meant(seconds: float) -> Fraction:
    """The simple fraction that a float stands for, such as 1/10 or 16/30, if there is one."""
    simple = Fraction(seconds).limit_denominator(_FINEST)
    return simple if float(simple) == seconds else Fraction(seconds)
