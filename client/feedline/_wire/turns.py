"""Whose turn each position of a weighted epoch is, on which client and server must agree.

A weighted source's samples fall into pools, each with a count. The epoch is cut into blocks, among
which each count is dealt evenly, so arithmetic tells how far every pool has come at the start of
any block. The pools' turns are shuffled within a block.
"""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from feedline._wire.tensors import Array

Words = NDArray[np.uint64]
_BLOCK = 1024
_POSITIONS_REMEMBERED = 1 << 19


class _Block(NamedTuple):
    start: int
    pools: Array
    turns: Array
    """For each position, how many its pool has had before it in the epoch."""
    before: Array
    """For each pool, how many it has had before the block."""


class Turns:
    def __init__(self, counts: Array, shuffle: bool) -> None:
        self._counts, self._shuffle, self._length = counts, shuffle, int(counts.sum())
        # Making a block takes a step for each pool, so it is given at least as many positions.
        size = max(_BLOCK, len(counts))
        self._blocks = max(1, self._length // size)
        self._block = lru_cache(max(4, _POSITIONS_REMEMBERED // size))(self._make_block)

    def at(self, positions: Array, seed: int, epoch: int) -> tuple[Array, Array]:
        """Each position's pool, and how many turns that has had before it in the epoch."""
        pools, turns = np.empty_like(positions), np.empty_like(positions)
        waiting = np.argsort(positions)
        while len(waiting):
            block = self._block_at(int(positions[waiting[0]]), seed, epoch)
            within = positions[waiting] - block.start
            count = within.searchsorted(len(block.pools))
            found, within, waiting = waiting[:count], within[:count], waiting[count:]
            pools[found], turns[found] = block.pools[within], block.turns[within]
        return pools, turns

    def before(self, offset: int, seed: int, epoch: int) -> list[int]:
        """How many turns each pool has had before a position, since the start of epoch 0."""
        in_epoch = self._counts
        if offset < self._length:
            block = self._block_at(offset, seed, epoch)
            passed = block.pools[: offset - block.start]
            in_epoch = block.before + np.bincount(passed, minlength=len(self._counts))
        pairs = zip(self._counts.tolist(), in_epoch.tolist(), strict=True)
        return [epoch * count + more for count, more in pairs]

    def _block_at(self, position: int, seed: int, epoch: int) -> _Block:
        key = key_for(seed, epoch, b"blocks") if self._shuffle else 0
        number = position * self._blocks // self._length  # Rounding moves a block a little.
        while True:
            block = self._block(number, key)
            if block.start <= position < block.start + len(block.pools):
                return block
            number += 1 if position >= block.start else -1

    def _make_block(self, number: int, key: int) -> _Block:
        every_pool = np.arange(len(self._counts))
        each, rest = np.divmod(self._counts, self._blocks)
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
            hashed(start + np.arange(len(pools)), key_for(key, 0, b"turns"))
            if self._shuffle
            else (turns - before[pools] + 0.5) / here[pools]
        )
        pools = pools[np.argsort(times, kind="stable")]
        # Whichever positions a pool was given, it takes its turns in order.
        turns[np.argsort(pools, kind="stable")] = turns.copy()
        return _Block(start, pools, turns, before)


def key_for(seed: int, epoch: int, purpose: bytes) -> int:
    return xxh3_64_intdigest(struct.pack("<4Q", seed, epoch, 0, 0) + purpose + b"#1")


def hashed(numbers: NDArray[Any], key: int | Words) -> Words:
    """63 random bits for each number."""
    words: Words = scramble(scramble(numbers.astype(np.uint64), 0), key)
    return words


def scramble(words: Words, key: Any) -> Any:
    """SplitMix64's mixing, less one bit so that adding a coordinate cannot overflow."""
    mixed = (words ^ np.uint64(key)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)
