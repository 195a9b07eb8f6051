"""Documents that are laid end to end, and cut into rows of one length.

A segment is the part of a document that lies in one row. The index has each one's start and length,
and each row's first segment. Where the tokens themselves are is up to the source.
"""

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.sources.reader import Scan
from feedline_service.storage.index import Index

ROW_FIELDS = ("input_ids", "segment_ids", "position_ids")
SEGMENT_ARRAYS = ("first_segments", "segment_starts", "segment_lengths")


def row_fields(length: int) -> Fields:
    return dict.fromkeys(ROW_FIELDS, Field(ARRAY, "int32", (length,)))


def narrowest(largest: int) -> str:
    return "uint16" if largest < 1 << 16 else "uint32"


class SegmentWriter:
    def __init__(self, scan: Scan, length: int) -> None:
        self._scan, self._length = scan, length
        self.written = self._segments = self._last_cut = 0
        scan.index.extend("first_segments", [0])

    @property
    def missing(self) -> int:
        """Of the last row's tokens."""
        return -self.written % self._length

    def add(self, count: int, ends: Array) -> None:
        """So many more tokens, and where among them documents end."""
        index, length, start = self._scan.index, self._length, self.written
        self.written += count
        row_ends = np.arange(start - start % length + length, self.written + 1, length)
        cuts = np.union1d(start + ends, row_ends)
        lengths = np.diff(cuts, prepend=self._last_cut)
        index.extend("segment_starts", (cuts - lengths) % length, narrowest(length))
        index.extend("segment_lengths", lengths, narrowest(length))
        index.extend("first_segments", self._segments + 1 + np.flatnonzero(cuts % length == 0))
        self._segments += len(cuts)
        self._last_cut = int(cuts.max(initial=self._last_cut))
        self._scan.report(self.written // length)


class Segments:
    """Gives rows their `segment_ids` and `position_ids`."""

    def __init__(self, index: Index, length: int, tokens: int) -> None:
        self._firsts, self._starts, self._lengths = (index[name] for name in SEGMENT_ARRAYS)
        counting = np.arange(length + 1, dtype=np.int32)
        self._from_zero, self._from_one = counting[:-1], counting[1:]
        self._last_row, last_token = divmod(tokens - 1, length)
        self._padding = slice(last_token + 1, None)

    def of_row(self, row: int) -> Sample:
        first, end = self._firsts.item(row), self._firsts.item(row + 1)
        counts = self._lengths[first:end].astype(np.intp)
        segments = self._from_one[: end - first].repeat(counts)
        positions = self._from_zero - self._starts[first:end].astype(np.int32).repeat(counts)
        if row == self._last_row:
            segments[self._padding] = positions[self._padding] = 0
        return {"segment_ids": segments, "position_ids": positions}

    def of_rows(self, rows: Array) -> Sample:
        """In the narrow type that the index has."""
        firsts, starts = self._firsts, self._starts
        in_row = firsts[rows + 1] - (first := firsts[rows])
        numbers = counting(in_row)
        chosen, shape = first.repeat(in_row) + numbers, (len(rows), len(self._from_zero))
        counts = self._lengths[chosen]
        segments = (numbers + 1).astype(starts.dtype).repeat(counts).reshape(shape)
        positions = starts[chosen].repeat(counts).reshape(shape)
        np.subtract(self._from_zero.astype(starts.dtype), positions, out=positions)
        if (is_last := rows == self._last_row).any():
            segments[is_last, self._padding] = positions[is_last, self._padding] = 0
        return {"segment_ids": segments, "position_ids": positions}


def counting(sizes: Array) -> Array:
    """From 0 up to each size, one after another."""
    counted: Array = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    return counted
