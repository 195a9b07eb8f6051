"""Batches by budget: the samples, sorted by length, are cut up before ranks take batches in turn.

The cuts never change, so every epoch has as many batches. Each epoch shuffles the batches, and
samples of equal length among themselves.
"""

import heapq
from functools import lru_cache
from itertools import pairwise

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.order.permutation import permute

MOST_PADDING = 0.1
_BATCHES_AT_ONCE = 1024


class Budgeting:
    def __init__(
        self,
        bounds: Array,
        lengths: Array,
        budget: int,
        most: int,
        shuffle: bool,
        most_padding: float = MOST_PADDING,
    ) -> None:
        """The samples from `bounds[n]` up to `bounds[n + 1]` take `lengths[n]` of it each."""
        fullest = _fullest(bounds, lengths, budget, most)
        self.cuts = _with_less_padding(fullest, bounds, lengths, most_padding)
        self.count, self._shuffle = len(self.cuts) - 1, shuffle

    def positions(self, batch: int, seed: int, epoch: int) -> list[int]:
        """Among the sorted samples."""
        if self._shuffle:
            stretch, within = divmod(batch, _BATCHES_AT_ONCE)
            batch = _shuffled(stretch, self.count, seed, epoch)[within]
        return list(range(*self.cuts[batch : batch + 2]))


@lru_cache(64)
def _shuffled(stretch: int, count: int, seed: int, epoch: int) -> Array:
    start = stretch * _BATCHES_AT_ONCE
    return permute(np.arange(start, min(start + _BATCHES_AT_ONCE, count)), count, seed, epoch)


def _bucket_of(bounds: Array, position: int | Array) -> Array:
    return np.asarray(bounds.searchsorted(position, side="right") - 1)


def _fullest(bounds: Array, lengths: Array, budget: int, most: int) -> Array:
    """From the longest down, each batch takes as many as fit beside its first."""
    cuts = [bounds[-1:]]
    while end := int(cuts[-1][-1]):
        bucket = _bucket_of(bounds, end - 1)
        size = min(budget // max(int(lengths[bucket]), 1), most)
        cuts.append(np.maximum(np.arange(end, int(bounds[bucket]), -size) - size, 0))
    return np.concatenate(cuts)[::-1]


def _with_less_padding(cuts: Array, bounds: Array, lengths: Array, most: float) -> Array:
    """Too few samples make batches that span many lengths, so those are cut where it saves most."""

    def best_cut(start: int, end: int) -> tuple[int, int, int, int]:
        first, last = _bucket_of(bounds, start), _bucket_of(bounds, end - 1)
        places = bounds[first + 1 : last + 2].clip(max=end)
        savings = (places - start) * (lengths[last] - lengths[first : last + 1])
        return -int(savings.max()), start, int(places[savings.argmax()]), end

    tops = _bucket_of(bounds, cuts[1:] - 1)
    padded, real = int(np.diff(cuts) @ lengths[tops]), int(np.diff(bounds) @ lengths)
    if padded - real < most * padded or padded == real:
        return cuts
    uneven = np.flatnonzero(tops != _bucket_of(bounds, cuts[:-1]))
    choices, more = sorted(best_cut(*cuts[n : n + 2].tolist()) for n in uneven), []
    while padded - real >= most * padded:
        loss, *places = heapq.heappop(choices)
        padded += loss
        more.append(places[1])
        for half in pairwise(places):
            heapq.heappush(choices, best_cut(*half))
    return np.union1d(cuts, more)
