"""Which frames make a clip."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from feedline._specs.ops.video import DecodeVideo
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.media.video.table import FrameTable


@dataclass(frozen=True)
class Span:
    """The frames that a clip may have."""

    table: FrameTable
    numbers: range
    end: float

    @classmethod
    def of(cls, table: FrameTable, start: float = 0.0, end: float = math.inf) -> "Span":
        """Those that begin within these seconds, or else the one that is on show all through."""
        slack = table.stream.slack
        if start >= table.duration - slack and start:
            raise BadSampleError(
                f"it should start at {start:g} s, but the video ends at {table.duration:g} s"
            )
        first, stop = np.searchsorted(table.times, [start - slack, end - slack]).tolist()
        stop = max(stop, 1)
        return cls(table, range(min(first, stop - 1), stop), min(end, table.duration))

    @property
    def times(self) -> Array:
        return self.table.times[self.numbers.start : self.numbers.stop]


def draws(op: DecodeVideo) -> bool:
    return bool(op.frames and not op.clips and op.start in ("random", "keyframe"))


def frames_in_clip(op: DecodeVideo, span: Span) -> int:
    if op.frames:
        return op.frames
    first, count = op.start if isinstance(op.start, int) else 0, len(span.numbers)
    if first >= count:
        raise BadSampleError(f"it should start at frame {first:,}, but has only {count:,}")
    if op.fps:
        return max(math.ceil((span.end - span.table.stream.slack - span.times[first]) * op.fps), 1)
    return len(range(first, count, int(op.stride)))


def choose_frames(op: DecodeVideo, span: Span, rng: Rng) -> Array:
    """Their numbers in the whole video, with a first axis for `clips`."""
    frames = frames_in_clip(op, span)
    if op.stride == "spread":
        places = _spread(op, len(span.numbers), frames, rng)
    elif op.fps:
        places = _by_time(op, span, np.arange(frames) / op.fps, rng)
    else:
        places = _by_number(op, span, np.arange(frames) * op.stride, rng)
    return (places if op.clips else places[0]) + span.numbers.start


def _spread(op: DecodeVideo, count: int, frames: int, rng: Rng) -> Array:
    """With fewer frames than segments, neighbours share one."""
    if count < frames and op.short == "error":
        raise _too_short(f"{count:,} frames", f"{frames:,}")
    if draws(op):
        bounds = [segment * count // frames for segment in range(frames + 1)]
        return np.array([[low + rng.below(max(high - low, 1)) for low, high in pairwise(bounds)]])
    halves = 2 * (op.clips or 1)  # Each clip takes the middle of its own share of a segment.
    shares = np.arange(frames) * halves + np.arange(1, halves, 2)[:, None]
    places: Array = shares * count // (frames * halves)
    return places


def _by_number(op: DecodeVideo, span: Span, steps: Array, rng: Rng) -> Array:
    count = len(span.numbers)
    places: Array = _starts(op, span, count - int(steps[-1]), rng)[:, None] + steps
    if op.short == "error" and places.max() >= count:
        raise _too_short(f"{count:,} frames", f"{places.max() + 1:,}")
    return places % count if op.short == "loop" else places.clip(max=count - 1)


def _by_time(op: DecodeVideo, span: Span, steps: Array, rng: Rng) -> Array:
    times, slack = span.times, span.table.stream.slack
    starts = _starts(op, span, int(np.searchsorted(times, span.end - slack - steps[-1])), rng)
    starts = starts % len(times) if op.short == "loop" else starts.clip(max=len(times))
    firsts = np.append(times, span.end)[starts]
    moments, length = firsts[:, None] + steps + slack - times[0], span.end - times[0]
    if op.short == "error" and moments.max() >= length and op.frames:
        raise _too_short(f"{length:g} s", f"more than {moments.max() - slack:.3f} s")
    moments = moments % length if op.short == "loop" else moments
    places: Array = np.searchsorted(times - times[0], moments, side="right")
    return places - 1


def _starts(op: DecodeVideo, span: Span, fitting: int, rng: Rng) -> Array:
    """One for each clip. It would fit from any of the first `fitting` frames."""
    last = max(fitting, 1) - 1 if op.frames else 0
    if isinstance(op.start, int):
        return np.array([op.start])
    if op.clips and op.clips > 1:
        return np.arange(op.clips) * last // (op.clips - 1)
    if not draws(op):
        return np.array([last // 2])
    if op.start == "random":
        return np.array([rng.below(last + 1)])
    keys = span.table.keys_in(span.numbers[: last + 1]) - span.numbers.start
    return np.array([keys[rng.below(len(keys))] if len(keys) else 0])


def _too_short(has: str, needs: str) -> BadSampleError:
    return BadSampleError(
        f"the video has {has}, and the clip needs {needs}; set short to repeat_last or loop"
    )
