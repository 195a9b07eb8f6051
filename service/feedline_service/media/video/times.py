"""When each frame is shown, from packets' times that may be out of order, repeated or missing."""

from fractions import Fraction

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.video.survey import NO_TIME

MOST_REORDERING = 32


def is_orderly(seen: Array) -> bool:
    """Whether each packet has a time of its own, on a clock that never starts again."""
    times = seen["time"]
    is_latest = times == np.maximum.accumulate(times)
    is_distinct = len(np.unique(times)) == len(times)
    return _is_clock(times) and is_distinct and bool(is_latest[seen["is_key"] > 0].all())


def times_of(seen: Array, packets: Array, tick: Fraction, rate: Fraction) -> tuple[Array, float]:
    """Of these packets' frames, and of their end. Where a clock starts again, they go on."""
    shown = seen[np.sort(packets)]
    clock = shown["time" if (shown["time"] > NO_TIME).all() else "decoding_time"]
    restarts = np.flatnonzero((shown["is_key"][1:] > 0) & (clock[1:] < clock[:-1])) + 1
    stretches = zip(np.split(clock, restarts), np.split(shown["duration"], restarts), strict=True)
    parts, end = [], Fraction(0)
    for ticks, durations in stretches if len(shown) else ():
        if _is_clock(ticks):
            last = int(durations[ticks.argmax()]) * tick
            # Sorted, since packed B-frames get each other's times.
            unit, steps = tick, np.sort(ticks) - ticks.min()
        else:
            last, unit, steps = 1 / rate, 1 / rate, np.arange(len(ticks))
        parts.append(float(end) + steps * float(unit.numerator) / unit.denominator)
        end += int(steps[-1]) * unit + (last if last > 0 else 1 / rate)
    return np.concatenate([np.empty(0), *parts]), float(end)


def _is_clock(ticks: Array) -> bool:
    """Whether they are all there, mostly differ, and are near their order of showing."""
    moves = np.argsort(ticks, kind="stable") - np.arange(len(ticks))
    return bool(
        ticks.min() > NO_TIME
        and 2 * len(np.unique(ticks)) > len(ticks)
        and np.abs(moves).max() <= MOST_REORDERING
    )
