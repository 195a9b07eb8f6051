"""Which samples stand at some positions of an epoch, whatever kind of order the pipeline has."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from feedline_service.core.picks import Picks
from feedline_service.order.grouping import GroupedInterleaving, Groups
from feedline_service.order.interleaving import Interleaving
from feedline_service.order.permutation import permute
from feedline_service.order.quotas import Quotas

_PICKED_AHEAD = 1024
_POSITIONS_AHEAD = 8192  # A weighted order's cost grows with the stretch that it spans.
_STRETCHES_KEPT = 256


class EpochOrder:
    def __init__(
        self, length: int, shuffle: bool, quotas: Quotas | None, groups: Groups | None
    ) -> None:
        self._length, self._shuffle, self.groups = length, shuffle, groups
        self._weighted: Interleaving | GroupedInterleaving | None = None
        if quotas:
            weighted = Interleaving(quotas, shuffle)
            self._weighted = GroupedInterleaving(weighted, groups) if groups else weighted
        self._stretch = lru_cache(_STRETCHES_KEPT)(self._pick)

    def at(self, seed: int, epoch: int, positions: Sequence[int]) -> Picks:
        """Thousands cost little more than one, so a rank's next batches are picked too."""
        if not isinstance(positions, range):
            return self._pick(seed, epoch, positions)
        ahead = min(_PICKED_AHEAD, _POSITIONS_AHEAD // positions.step)
        if not 0 < len(positions) < ahead:
            return self._pick(seed, epoch, positions)
        within = positions.start // positions.step % ahead
        run = range(positions.start - within * positions.step, self._length, positions.step)
        return self._stretch(seed, epoch, run[: 2 * ahead]).part(within, within + len(positions))

    def _pick(self, seed: int, epoch: int, positions: Sequence[int]) -> Picks:
        ids = np.array(positions, np.int64)
        if self._weighted:
            ids, occurrences = self._weighted.at(ids, seed, epoch)
            return Picks(seed, epoch, ids.tolist(), occurrences.tolist())
        if groups := self.groups:
            ids = groups.shuffled(ids, seed, epoch) if self._shuffle else groups.in_order(ids)
        elif self._shuffle:
            ids = permute(ids, self._length, seed, epoch)
        return Picks(seed, epoch, ids.tolist(), [0] * len(ids))
