"""Best-fit-decreasing packing, worked out from how many documents have each length.

Rows that are filled alike stay together as one run, so its cost does not grow with the documents.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from feedline._wire.chosen import occurrences_within
from feedline._wire.tensors import Array


class _Rows(NamedTuple):
    first: int
    size: int
    held: int
    """The documents in each."""


class BestFit:
    def __init__(self, counts: Array, room: int) -> None:
        """`counts[n]` documents have n tokens. None is empty, or longer than `room`."""
        self.rows, self._room = 0, room
        self._open: dict[int, list[_Rows]] = defaultdict(list)
        self._gaps: list[int] = []
        """In ascending order: how much is free in the rows that are open."""
        placings = []
        for length in np.flatnonzero(counts)[::-1].tolist():
            left = int(counts[length])
            while left:
                rows, each = self._fill(length, left)
                placings.append((*rows, each))
                left -= rows.size * each
        self._firsts, self._sizes, self._held, self._each = np.array(placings).reshape(-1, 4).T
        placed = self._sizes * self._each
        self._starts = placed.cumsum() - placed
        # Where the next document of each length stands, if all are in order of falling length.
        self._next = counts[::-1].cumsum()[::-1] - counts

    def _fill(self, length: int, left: int) -> tuple[_Rows, int]:
        """The tightest rows that take such a document, and how many each of them takes."""
        if (place := bisect_left(self._gaps, length)) < len(self._gaps):
            rows = self._open[gap := self._gaps[place]].pop()
            if not self._open[gap]:
                del self._gaps[place]
        else:
            gap = self._room
            rows = _Rows(self.rows, max(1, left // (gap // length)), 0)
            self.rows += rows.size
        each = min(gap // length, left)
        used = rows._replace(size=min(rows.size, left // each))
        self._leave_open(gap, _Rows(rows.first + used.size, rows.size - used.size, rows.held))
        self._leave_open(gap - each * length, used._replace(held=used.held + each))
        return used, each

    def _leave_open(self, gap: int, rows: _Rows) -> None:
        if gap and rows.size:
            if not self._open[gap]:
                insort(self._gaps, gap)
            self._open[gap].append(rows)

    def documents_in_rows(self) -> Array:
        changes = np.zeros(self.rows + 1, np.int64)
        np.add.at(changes, self._firsts, self._each)
        np.subtract.at(changes, self._firsts + self._sizes, self._each)
        return changes.cumsum()[:-1]

    def place(self, lengths: Array) -> tuple[Array, Array]:
        """For the next documents: each one's row, and how many come before it there."""
        ranks = self._next[lengths] + occurrences_within(lengths)
        np.add.at(self._next, lengths, 1)
        placing = self._starts.searchsorted(ranks, side="right") - 1
        rows, slots = np.divmod(ranks - self._starts[placing], self._each[placing])
        return self._firsts[placing] + rows, self._held[placing] + slots
