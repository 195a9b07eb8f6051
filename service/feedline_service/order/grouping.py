"""`group_by`: an order in which runs of consecutive samples are alike, so that little is padded.

Indexing sorts the samples into buckets. Each epoch shuffles within the buckets, cuts the whole into
runs, and shuffles the runs. Like the plain shuffle, any position is found without the others.

A weighted source has an order of its own, so the same is done to one window of that at a time.
"""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline._wire.turns import hashed, key_for
from feedline_service.core.rng import Rng
from feedline_service.order.interleaving import Interleaving
from feedline_service.order.permutation import permute, permute_each

_IDS, _BOUNDS, _VALUES = "group-ids.npy", "group-bounds.npy", "group-values.npy"
_RUNS_IN_A_WINDOW = 64
_LARGEST_WINDOW = 1 << 16
_POSITIONS_REMEMBERED = 1 << 22  # Each rank needs every window of the steps that it works ahead.


def _sorted_by(buckets: Array) -> tuple[Array, Array]:
    """The places in order of bucket, and where each bucket begins and ends among them."""
    bounds = np.concatenate([[0], np.unique(buckets, return_counts=True)[1].cumsum()])
    return np.argsort(buckets, kind="stable").astype(np.int64), bounds.astype(np.int64)


class Groups:
    def __init__(self, ids: Array, bounds: Array, run: int, values: Array | None = None) -> None:
        self._ids, self.bounds, self._run = ids, bounds, run
        self.values = values
        """What each bucket's samples share, if that was kept."""

    @classmethod
    def store(cls, buckets: Array, folder: Path, *, keeps_values: bool = False) -> "Groups":
        arrays = dict(zip((_IDS, _BOUNDS), _sorted_by(buckets), strict=True))
        if keeps_values:
            arrays[_VALUES] = np.unique(buckets).astype(np.int64)
        for name, array in arrays.items():
            with (folder / name).open("wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())
        return cls.stored_in(folder, 1)

    @staticmethod
    def are_in(folder: Path) -> bool:
        return (folder / _IDS).exists()

    @classmethod
    def stored_in(cls, folder: Path, run: int) -> "Groups":
        values = np.load(folder / _VALUES) if (folder / _VALUES).exists() else None
        return cls(np.load(folder / _IDS, "r"), np.load(folder / _BOUNDS), run, values)

    def buckets(self) -> Array:
        """Each sample's."""
        sizes, buckets = np.diff(self.bounds), np.empty(len(self._ids), np.uint16)
        buckets[self._ids] = np.repeat(np.arange(len(sizes), dtype=np.uint16), sizes)
        return buckets

    def digest(self) -> str:
        arrays = (each for each in (self._ids, self.bounds, self.values) if each is not None)
        return "".join(xxhash.xxh3_64_hexdigest(np.asarray(each).data) for each in arrays)

    def in_order(self, positions: Array) -> Array:
        return np.asarray(self._ids[positions])

    def shuffled_within_buckets(self, positions: Array, seed: int, epoch: int) -> Array:
        buckets = self.bounds.searchsorted(positions, side="right") - 1
        starts, keys = self.bounds[buckets], hashed(buckets, key_for(seed, epoch, b"buckets"))
        sizes = self.bounds[buckets + 1] - starts
        return self.in_order(starts + permute_each(positions - starts, sizes, keys))

    def shuffled(self, positions: Array, seed: int, epoch: int) -> Array:
        rng = Rng(seed, epoch, 0, 0)
        rng.enter(b"groups")
        whole_runs, rest = divmod(len(self._ids), self._run)
        # The short run comes last, to keep the others aligned, but is cut from anywhere.
        short_at, runs_seed, buckets_seed = rng.below(whole_runs + 1), rng.bits(), rng.bits()
        runs, within = np.divmod(positions, self._run)
        whole = runs < whole_runs
        runs[whole] = permute(runs[whole], whole_runs, runs_seed, 0)
        slots = within + np.where(
            whole, runs * self._run + (runs >= short_at) * rest, short_at * self._run
        )
        buckets = self.bounds.searchsorted(slots, side="right") - 1
        for bucket in np.unique(buckets).tolist():
            start, end = self.bounds[bucket : bucket + 2].tolist()
            here = buckets == bucket
            slots[here] = start + permute(slots[here] - start, end - start, buckets_seed, bucket)
        return self.in_order(slots)


class GroupedInterleaving:
    def __init__(self, order: Interleaving, groups: Groups) -> None:
        if (run := groups._run) > _LARGEST_WINDOW:
            raise SpecError(
                f"batch.group_size: at most {_LARGEST_WINDOW:,} for a mix or a balanced source"
            )
        self._order, self._buckets, self._run = order, groups.buckets(), run
        self._size = run * min(_RUNS_IN_A_WINDOW, _LARGEST_WINDOW // run)
        self._window = lru_cache(_POSITIONS_REMEMBERED // self._size)(self._make_window)

    def at(self, positions: Array, seed: int, epoch: int, starts: str = "") -> tuple[Array, Array]:
        windows, within = np.divmod(positions, self._size)
        found = np.empty((2, len(positions)), np.int64)
        for number in np.unique(windows).tolist():
            here = windows == number
            found[:, here] = self._window(number, seed, epoch, starts)[:, within[here]]
        return found[0], found[1]

    def _make_window(self, number: int, seed: int, epoch: int, starts: str) -> Array:
        start = number * self._size
        places = np.arange(min(self._size, self._order.length - start))
        ids, occurrences = self._order.at(start + places, seed, epoch, starts)
        groups = Groups(*_sorted_by(self._buckets[ids]), self._run)
        key = Rng(seed, epoch, number, 0).bits()
        moved = ids[
            groups.shuffled(places, key, 0) if self._order.shuffle else groups.in_order(places)
        ]
        # Copies of a sample may have passed each other, and are still counted in order.
        occurrences[np.argsort(moved, kind="stable")] = occurrences[np.argsort(ids, kind="stable")]
        return np.stack([moved, occurrences])
