"""The order of a weighted source. Like the plain shuffle, any position is found without the others.

Each pool is an endless run of passes over its samples, and each of its turns takes the next one.
"""

from functools import lru_cache

import numpy as np

from feedline._wire.address import read_starts
from feedline._wire.tensors import Array
from feedline._wire.turns import Turns, hashed, key_for
from feedline_service.order.permutation import permute_each
from feedline_service.order.quotas import Quotas


class Interleaving:
    def __init__(self, quotas: Quotas, shuffle: bool) -> None:
        self._quotas, self.shuffle = quotas, shuffle
        self._firsts = np.cumsum(quotas.sizes) - quotas.sizes
        self.length, self._turns = quotas.epoch_length, Turns(quotas.counts, shuffle)

    def at(self, positions: Array, seed: int, epoch: int, starts: str = "") -> tuple[Array, Array]:
        """The samples' ids, and how often each has come before in the epoch."""
        pools, turns = self._turns.at(positions, seed, epoch)
        sizes, (keys, shifts) = self._quotas.sizes[pools], _parsed(starts, len(self._firsts))
        # In Python's integers, since a late epoch times a count can pass 64 bits.
        before = epoch * self._quotas.counts[pools].astype(object) + shifts[pools]
        first_pass = (before // sizes % (1 << 64)).astype(np.uint64)
        first_place = (before % sizes).astype(np.int64)
        passes, places = np.divmod(first_place + turns, sizes)
        in_first_pass = places
        if self.shuffle:
            of_pool = hashed(keys[pools], key_for(seed, 0, b"passes"))
            places = permute_each(places, sizes, hashed(first_pass + passes.astype("u8"), of_pool))
            in_first_pass = places.copy()
            if (later := (passes > 0) & (first_place > 0)).any():
                keys = hashed(first_pass[later], of_pool[later])
                in_first_pass[later] = permute_each(places[later], sizes[later], keys, undo=True)
        # The epoch began part of the way through a pass, whose earlier samples it never saw.
        occurrences = passes - ((passes > 0) & (in_first_pass < first_place))
        slots, ids = self._firsts[pools] + places, self._quotas.ids
        return slots if ids is None else ids[slots], occurrences


@lru_cache(64)
def _parsed(starts: str, pools: int) -> tuple[Array, Array]:
    keys, shifts = read_starts(starts, pools)
    return np.array(keys, np.int64), np.array(shifts, object)
