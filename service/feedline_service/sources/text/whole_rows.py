"""Rows of whole documents. The tokens stay in their order, and each row lists its documents."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline._wire.tensors import Array
from feedline.sources import Packed
from feedline_service.order.best_fit import BestFit
from feedline_service.order.permutation import permute
from feedline_service.sources.reader import Scan
from feedline_service.sources.text.corpus import Corpus, lengths_in
from feedline_service.sources.text.rows import counting
from feedline_service.storage.index import Index

_AT_ONCE = 1 << 16


def write_whole_rows(source: Packed, corpus: Corpus, scan: Scan, scratch: Path) -> dict[str, int]:
    """Returns how many `rows`, `documents` and `tokens` there are, and how many were `cut`."""
    counts, cut = np.zeros(source.length + 1, np.int64), 0
    for _, lengths, were_cut in _documents(source, corpus, scan, scratch):
        np.add.at(counts, lengths, 1)
        cut += were_cut
    too_long = corpus.documents - int(counts.sum())
    example = corpus.name_of_longest if source.too_long == "skip" else None
    scan.ledger.leave_out("documents that are too long for a row", example, too_long)
    if not (fit := BestFit(counts, source.length)).rows:
        return {"rows": 0}
    # Best fit gives rows by falling length, which must not show where they are read in order.
    numbers = permute(np.arange(fit.rows), fit.rows, 0, 0)
    sizes = np.empty(fit.rows, np.int64)
    sizes[numbers] = fit.documents_in_rows()
    firsts = np.concatenate([[0], sizes.cumsum()])
    table = np.memmap(scratch / "segments", np.int64, "w+", shape=(int(firsts[-1]), 2))
    for offsets, lengths, _ in _documents(source, corpus, scan, scratch):
        rows, slots = fit.place(lengths)
        table[firsts[numbers[rows]] + slots] = np.stack([offsets, lengths], axis=1)
    firsts, tokens = firsts[: source.limit and source.limit + 1], 0
    scan.index.extend("first_segments", firsts)
    for start in range(0, firsts[-1], _AT_ONCE):
        offsets, lengths = table[start : min(start + _AT_ONCE, firsts[-1])].T
        scan.index.extend("segment_offsets", offsets)
        scan.index.extend("segment_lengths", lengths, "uint32")
        tokens += int(lengths.sum())
    return {"rows": len(firsts) - 1, "documents": int(firsts[-1]), "tokens": tokens, "cut": cut}


def _documents(
    source: Packed, corpus: Corpus, scan: Scan, scratch: Path
) -> Iterator[tuple[Array, Array, int]]:
    """The offsets and lengths of those that go into rows, and how many of them were cut."""
    end, room = 0, source.length
    for lengths in lengths_in(scratch):
        offsets, end = end + lengths.cumsum() - lengths, end + int(lengths.sum())
        is_long = lengths > room
        is_kept = ~is_long | (source.too_long == "cut")
        for place in np.flatnonzero(is_long & is_kept) if corpus.has_labels else ():
            marks = np.fromfile(scan.index.path_of("learnt"), bool, room, offset=offsets[place])
            is_kept[place] = marks[1:].any()
        yield offsets[is_kept], np.minimum(lengths, room)[is_kept], int((is_long & is_kept).sum())


class WholeRows:
    def __init__(self, index: Index, length: int) -> None:
        self._firsts, self._length = index["first_segments"], length
        self._offsets, self._lengths = index["segment_offsets"], index["segment_lengths"]

    def gathered(self, rows: Array, *arrays: tuple[Array, int]) -> list[Array]:
        """The rows' segment ids and positions, and then their part of each array, with its fill."""
        shape = len(rows), self._length
        made = [np.zeros(shape, np.int32), np.zeros(shape, np.int32)]
        made += [np.full(shape, fill, values.dtype) for values, fill in arrays]
        first = self._firsts.take(rows)
        in_row = self._firsts.take(rows + 1) - first
        numbers = counting(in_row)
        chosen = first.repeat(in_row) + numbers
        lengths = self._lengths.take(chosen).astype(np.int64)
        is_used = (
            np.arange(self._length) < np.add.reduceat(lengths, in_row.cumsum() - in_row)[:, None]
        )
        made[0][is_used] = (numbers + 1).repeat(lengths)
        made[1][is_used] = positions = counting(lengths)
        places = self._offsets.take(chosen).repeat(lengths) + positions
        for target, (values, _) in zip(made[2:], arrays, strict=True):
            target[is_used] = values.take(places)
        return made
