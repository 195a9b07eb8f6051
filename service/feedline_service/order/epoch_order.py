"""Which samples stand at some positions of an epoch, whatever kind of order the pipeline has."""

from collections.abc import Sequence

import numpy as np

from feedline._wire.address import Address
from feedline_service.core.picks import Picks
from feedline_service.order.budgeting import Budgeting
from feedline_service.order.grouping import GroupedInterleaving, Groups
from feedline_service.order.interleaving import Interleaving
from feedline_service.order.permutation import permute
from feedline_service.order.quotas import Quotas


class EpochOrder:
    def __init__(
        self,
        length: int,
        shuffle: bool,
        quotas: Quotas | None,
        groups: Groups | None,
        budgeting: Budgeting | None = None,
    ) -> None:
        self.length, self._shuffle, self.groups = length, shuffle, groups
        self.budgeting = budgeting
        self._weighted: Interleaving | GroupedInterleaving | None = None
        if quotas:
            weighted = Interleaving(quotas, shuffle)
            self._weighted = GroupedInterleaving(weighted, groups) if groups else weighted
        self.reads_index = bool(quotas or groups)
        """Whether `at` may wait for a disk. A plain permutation is only arithmetic."""

    @property
    def places(self) -> int:
        """What an address's offset counts in an epoch: samples, or else batches."""
        return self.budgeting.count if self.budgeting else self.length

    def positions_of(self, address: Address) -> Sequence[int]:
        places, budgeting = address.positions(self.places), self.budgeting
        if budgeting and places:
            return budgeting.positions(places[0], address.seed, address.epoch)
        return places

    def at(self, seed: int, epoch: int, positions: Sequence[int], starts: str = "") -> Picks:
        if isinstance(positions, range):  # NumPy would read it number by number.
            ids = np.arange(len(positions)) * positions.step + positions.start
        else:
            ids = np.array(positions, np.int64)
        if self._weighted:
            ids, occurrences = self._weighted.at(ids, seed, epoch, starts)
            return Picks(seed, epoch, ids.tolist(), occurrences.tolist())
        if (groups := self.groups) and self.budgeting and self._shuffle:
            ids = groups.shuffled_within_buckets(ids, seed, epoch)
        elif groups:
            ids = groups.shuffled(ids, seed, epoch) if self._shuffle else groups.in_order(ids)
        elif self._shuffle:
            ids = permute(ids, self.length, seed, epoch)
        return Picks(seed, epoch, ids.tolist(), [0] * len(ids))
