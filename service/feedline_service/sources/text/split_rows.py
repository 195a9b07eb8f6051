"""Rows that are cut from the tokens as they lie, so that a document may run on in the next."""

import mmap
from pathlib import Path

import numpy as np

from feedline._wire.tensors import Array
from feedline.sources import Packed
from feedline_service.sources.reader import Scan
from feedline_service.sources.text.corpus import Corpus, lengths_in
from feedline_service.sources.text.rows import SEGMENT_ARRAYS, Segments, SegmentWriter
from feedline_service.storage.index import Index


def write_split_rows(source: Packed, corpus: Corpus, scan: Scan, scratch: Path) -> dict[str, int]:
    """Returns how many `rows`, `documents` and `tokens` there are."""
    segments = SegmentWriter(scan, source.length)
    for lengths in lengths_in(scratch):
        segments.add(int(lengths.sum()), lengths.cumsum())
    if missing := segments.missing:
        segments.add(missing, np.array([missing]))
    rows = segments.written // source.length
    return {"rows": rows, "documents": corpus.documents, "tokens": corpus.tokens}


class SplitRows:
    def __init__(self, index: Index, length: int) -> None:
        self._index, self._length, self._tokens = index, length, index.summary.private["tokens"]
        self._segments = Segments(index, length, self._tokens)

    def gathered(self, rows: Array, *arrays: tuple[Array, int]) -> list[Array]:
        """The rows' segment ids and positions, and then their part of each array, with its fill."""
        return [*self._segments.of_rows(rows).values(), *(self._of(rows, *each) for each in arrays)]

    def _of(self, rows: Array, values: Array, fill: int) -> Array:
        """What follows the tokens in a file that is shared is another length's padding."""
        whole, rest = divmod(self._tokens, self._length)
        full = values[: self._tokens - rest].reshape(whole, self._length)
        if (is_full := rows < whole).all():
            return np.asarray(full[rows])
        made = np.full((len(rows), self._length), fill, values.dtype)
        made[is_full], made[~is_full, :rest] = full[rows[is_full]], values[full.size : self._tokens]
        return made

    def page_in(self, rows: Array) -> None:
        firsts, starts, lengths = map(self._index.__getitem__, SEGMENT_ARRAYS)
        # `take` lets other threads run while it waits for the disk.
        first, end = firsts.take(rows), firsts.take(rows + 1)
        _touch(starts, first, end)
        _touch(lengths, first, end)
        for values in map(self._index.get, ("tokens", "learnt")):
            if values is not None:
                ends = np.minimum((rows + 1) * self._length, self._tokens)
                _touch(values, rows * self._length, ends)


def _touch(values: Array, starts: Array, ends: Array) -> None:
    step = mmap.PAGESIZE // values.itemsize
    offsets = np.arange(0, (ends - starts).max() + step, step)
    values.take(np.minimum(starts[:, None] + offsets, ends[:, None] - 1))
