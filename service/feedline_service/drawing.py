"""Which samples stand at some positions of an epoch, whatever kind of order the pipeline has."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from feedline._specs.pipeline import PipelineSpec
from feedline_service.grouping import GroupedInterleaving, Groups
from feedline_service.interleaving import Interleaving
from feedline_service.order import permute
from feedline_service.runner import Draw
from feedline_service.sources.reader import Reader

_DRAWN_AHEAD = 1024
_POSITIONS_AHEAD = 8192  # A weighted order's cost grows with the stretch that it spans.
_DRAWS_KEPT = 256


class _Order:
    def __init__(self, spec: PipelineSpec, reader: Reader[Any], groups: Groups | None) -> None:
        self._samples, self._shuffle, self._groups = reader.epoch_length, spec.shuffle, groups
        self._weighted: Interleaving | GroupedInterleaving | None = None
        if reader.shares:
            self._weighted = Interleaving(reader.shares, spec.shuffle)
            if groups:
                self._weighted = GroupedInterleaving(self._weighted, groups, spec.batch.group_size)

    def draw(self, seed: int, epoch: int, positions: Sequence[int]) -> Draw:
        ids = np.array(positions, np.int64)
        if self._weighted:
            ids, occurrences = self._weighted.at(ids, seed, epoch)
            return Draw(seed, epoch, ids.tolist(), occurrences.tolist())
        if groups := self._groups:
            ids = groups.shuffled(ids, seed, epoch) if self._shuffle else groups.in_order(ids)
        elif self._shuffle:
            ids = permute(ids, self._samples, seed, epoch)
        return Draw(seed, epoch, ids.tolist(), [0] * len(ids))


class Drawing:
    """Drawing thousands costs little more than drawing one, so a rank's next batches come too."""

    def __init__(self, spec: PipelineSpec, reader: Reader[Any], index_folder: Path) -> None:
        batch, self._samples = spec.batch, reader.epoch_length
        self.groups = Groups.stored_in(index_folder, batch.group_size) if batch.group_by else None
        self._draw = _Order(spec, reader, self.groups).draw
        self._draw_stretch = lru_cache(_DRAWS_KEPT)(self._draw)

    def draw(self, seed: int, epoch: int, positions: Sequence[int]) -> Draw:
        if not isinstance(positions, range):
            return self._draw(seed, epoch, positions)
        ahead = min(_DRAWN_AHEAD, _POSITIONS_AHEAD // positions.step)
        if not 0 < len(positions) < ahead:
            return self._draw(seed, epoch, positions)
        within = positions.start // positions.step % ahead
        run = range(positions.start - within * positions.step, self._samples, positions.step)
        stretch = self._draw_stretch(seed, epoch, run[: 2 * ahead])
        return stretch.part(within, within + len(positions))
