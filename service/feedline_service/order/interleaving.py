"""The order of a weighted source. Like the plain shuffle, any position is found without the others.

Each pool is an endless run of passes over its samples, and an epoch takes the next so many of each.
The epoch is cut into blocks, among which each pool's count is dealt evenly, so arithmetic tells how
far every pool has come at the start of any block. The pools' turns are shuffled within a block.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.order.permutation import hashed, permute_each
from feedline_service.order.quotas import Quotas

_BLOCK = 1024
_POSITIONS_REMEMBERED = 1 << 19


class _Block(NamedTuple):
    start: int
    pools: Array
    turns: Array
    """For each position, how many its pool has had before it in the epoch."""


class Interleaving:
    def __init__(self, quotas: Quotas, shuffle: bool) -> None:
        self._quotas, self.shuffle = quotas, shuffle
        self._firsts = np.cumsum(quotas.sizes) - quotas.sizes
        self.length = quotas.epoch_length
        # Making a block takes a step for each pool, so it is given at least as many positions.
        size = max(_BLOCK, len(quotas.sizes))
        self._blocks = max(1, self.length // size)
        self._block = lru_cache(max(4, _POSITIONS_REMEMBERED // size))(self._make_block)

    def at(self, positions: Array, seed: int, epoch: int) -> tuple[Array, Array]:
        """The samples' ids, and how often each has come before in the epoch."""
        pools, turns = self._turns(positions, _key(seed, epoch, b"blocks") if self.shuffle else 0)
        sizes = self._quotas.sizes[pools]
        # In Python's integers, since a late epoch times a count can pass 64 bits.
        before = epoch * self._quotas.counts[pools].astype(object)
        first_pass = (before // sizes % (1 << 64)).astype(np.uint64)
        first_place = (before % sizes).astype(np.int64)
        passes, places = np.divmod(first_place + turns, sizes)
        in_first_pass = places
        if self.shuffle:
            of_pool = hashed(pools, _key(seed, 0, b"passes"))
            places = permute_each(places, sizes, hashed(first_pass + passes.astype("u8"), of_pool))
            in_first_pass = places.copy()
            if (later := (passes > 0) & (first_place > 0)).any():
                keys = hashed(first_pass[later], of_pool[later])
                in_first_pass[later] = permute_each(places[later], sizes[later], keys, undo=True)
        # The epoch began part of the way through a pass, whose earlier samples it never saw.
        occurrences = passes - ((passes > 0) & (in_first_pass < first_place))
        slots, ids = self._firsts[pools] + places, self._quotas.ids
        return slots if ids is None else ids[slots], occurrences

    def _turns(self, positions: Array, key: int) -> tuple[Array, Array]:
        pools, turns = np.empty_like(positions), np.empty_like(positions)
        waiting = np.argsort(positions)
        while len(waiting):
            block = self._block_at(int(positions[waiting[0]]), key)
            within = positions[waiting] - block.start
            count = within.searchsorted(len(block.pools))
            found, within, waiting = waiting[:count], within[:count], waiting[count:]
            pools[found], turns[found] = block.pools[within], block.turns[within]
        return pools, turns

    def _block_at(self, position: int, key: int) -> _Block:
        number = position * self._blocks // self.length  # Rounding moves a block a little.
        while True:
            block = self._block(number, key)
            if block.start <= position < block.start + len(block.pools):
                return block
            number += 1 if position >= block.start else -1

    def _make_block(self, number: int, key: int) -> _Block:
        counts, every_pool = self._quotas.counts, np.arange(len(self._quotas.counts))
        each, rest = np.divmod(counts, self._blocks)
        # Without a phase of its own, every small pool would have its turns in the same blocks.
        phases = (hashed(every_pool, key) % np.uint64(self._blocks)).astype(np.int64)
        before, after = (
            at * each + (at * rest + phases) // self._blocks for at in (number, number + 1)
        )
        here = after - before
        pools = np.repeat(every_pool, here)
        turns = np.arange(len(pools)) + np.repeat(after - np.cumsum(here), here)
        start = int(before.sum())
        times = (
            hashed(start + np.arange(len(pools)), _key(key, 0, b"turns"))
            if self.shuffle
            else (turns - before[pools] + 0.5) / here[pools]
        )
        pools = pools[np.argsort(times, kind="stable")]
        # Whichever positions a pool was given, it takes its turns in order.
        turns[np.argsort(pools, kind="stable")] = turns.copy()
        return _Block(start, pools, turns)


def _key(seed: int, epoch: int, purpose: bytes) -> int:
    rng = Rng(seed, epoch, 0, 0)
    rng.enter(purpose)
    return rng.bits()
