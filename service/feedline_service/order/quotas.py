"""How a weighted source spends an epoch: its samples fall into pools, and each pool has a count.

However deeply sources nest, they come down to one flat list of pools.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.storage.index import Index, IndexWriter


@dataclass(frozen=True)
class Quotas:
    sizes: Array
    """The samples in each pool. None is empty."""
    counts: Array
    """The positions that each pool has in an epoch."""
    ids: Array | None = None
    """The samples, pool after pool. None if that is their own order."""

    @classmethod
    def once_each(cls, samples: int) -> "Quotas":
        return cls(np.array([samples]), np.array([samples]))

    @classmethod
    def of_pools(cls, pools: Array, counts: Array) -> "Quotas":
        """From each sample's pool."""
        sizes = np.bincount(pools, minlength=len(counts))
        ids = None if (pools[1:] >= pools[:-1]).all() else np.argsort(pools, kind="stable")
        return cls(sizes[sizes > 0], counts[sizes > 0], ids)

    @classmethod
    def joined(cls, members: Sequence["Quotas"]) -> "Quotas":
        pools = None
        if any(member.ids is not None for member in members):
            firsts = np.cumsum([0, *(len(member.sizes) for member in members)])
            pools = [first + each.pools() for first, each in zip(firsts, members, strict=False)]
        counts = np.concatenate([member.counts for member in members])
        if pools:
            return cls.of_pools(np.concatenate(pools), counts)
        return cls(np.concatenate([member.sizes for member in members]), counts)

    @classmethod
    def stored_in(cls, index: Index) -> "Quotas | None":
        sizes = index.get("pool-sizes")
        return None if sizes is None else cls(sizes, index["pool-counts"], index.get("pool-ids"))

    def store(self, index: IndexWriter) -> None:
        index.extend("pool-sizes", self.sizes)
        index.extend("pool-counts", self.counts)
        if self.ids is not None:
            index.extend("pool-ids", self.ids)

    @property
    def epoch_length(self) -> int:
        return int(self.counts.sum())

    def pools(self) -> Array:
        """Each sample's pool."""
        pools = np.repeat(np.arange(len(self.sizes)), self.sizes)
        if self.ids is not None:
            pools[self.ids] = pools.copy()
        return pools

    def scaled(self, epoch_length: int) -> "Quotas":
        return replace(self, counts=apportion(epoch_length, self.counts))

    def narrowed(self, kept: Array) -> "Quotas":
        """Each sample that is kept comes as often as it did, to the nearest whole count."""
        pools = self.pools()[kept]
        counts = np.bincount(pools, minlength=len(self.sizes)) / self.sizes * self.counts
        return Quotas.of_pools(pools, np.maximum(counts.round(), self.counts > 0).astype(np.int64))

    def balanced(self, classes: Array, epoch_length: int | None, power: float) -> "Quotas":
        """Divides the epoch among the classes. Within one, the pools keep their proportions."""
        pairs, pools, sizes = np.unique(
            classes * len(self.sizes) + self.pools(), return_inverse=True, return_counts=True
        )
        class_of, pool_before = np.divmod(pairs, len(self.sizes))
        natural = sizes * (self.counts / self.sizes)[pool_before]
        of_class = np.bincount(class_of, natural)
        weights = np.where(of_class > 0, of_class**power, 0)
        if epoch_length is None:
            # Else the same classes would have the odd sample in every epoch.
            step = 1 if power else int(np.count_nonzero(weights)) or 1
            epoch_length = -(-self.epoch_length // step) * step
        counts = apportion(epoch_length, weights, lambda _: f"one of {len(weights):,} classes")
        if len(pairs) > len(counts):
            within = np.split(natural, np.flatnonzero(np.diff(class_of)) + 1)
            counts = np.concatenate(list(map(apportion, counts.tolist(), within)))
        return Quotas.of_pools(pools, counts)


def apportion(
    total: int, weights: ArrayLike, name: Callable[[int], str] = lambda _: "a class or source in it"
) -> Array:
    """Whole counts that add up to `total`. What rounding down leaves goes to those nearest more."""
    weights = np.asarray(weights, np.float64)
    if not total:
        return np.zeros(len(weights), np.int64)
    whole = math.fsum(weights.tolist())
    quotas = weights / whole * total
    counts: Array = quotas.astype(np.int64)
    counts[np.argsort(counts - quotas, kind="stable")[: total - counts.sum()]] += 1
    for starved in np.flatnonzero((counts == 0) & (weights > 0)).tolist():
        raise SpecError(
            f"{name(starved)} would never be drawn, since its part of {total:,} samples an epoch "
            f"is only {quotas[starved]:.2g}; raise samples"
        )
    return counts
