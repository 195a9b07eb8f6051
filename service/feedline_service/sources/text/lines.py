"""Lines of text."""

import codecs
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedline._errors import DataError
from feedline._wire.tensors import Array
from feedline.sources import Text
from feedline_service.core.failures import BadSampleError
from feedline_service.core.ledger import Ledger
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import (
    SpannedReader,
    Spans,
    Stretch,
    is_not_a_side_file,
    refuse_other_format,
    scan_spans,
)
from feedline_service.storage.index import Summary

_BLOCK_BYTES = 1 << 22
_CR, _LF, _SPACE, _TAB = b"\r\n \t"


class TextReader(SpannedReader[Text], reads=Text):
    @classmethod
    def scan(cls, source: Text, scan: Scan) -> Summary:
        split = LineSplitter(scan.ledger, source.limit).split
        found = scan_spans(source.path, scan, source.limit, is_data=is_not_a_side_file, split=split)
        return replace(found, fields={"text": Field(TEXT)})

    def read(self, sample_id: int, rng: Rng) -> Sample:
        return {"text": decoded(self.spans.read(sample_id))}

    @property
    def span_decides_sample(self) -> bool:
        return True

    def indexed_measures(self, by: str) -> Array | None:
        return self.index["lengths"] if by == "length" else None

    def name(self, sample_id: int) -> str:
        return "{}, line {}".format(*self.spans.place(sample_id))


def decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        raise BadSampleError(f"it is not UTF-8 ({error.reason}); save it as UTF-8") from None


class LineSplitter:
    """Finds the lines that are samples, and counts the blank ones that come before the limit."""

    def __init__(self, ledger: Ledger, limit: int | None, *, keep_spaces: bool = True) -> None:
        self._ledger, self._wanted, self._keep_spaces = ledger, limit, keep_spaces

    def split(self, text: Stretch) -> Iterator[Spans]:
        for spans, blank in _lines(text, self._keep_spaces):
            if self._wanted:
                self._wanted -= len(numbers := np.asarray(spans.places)[: self._wanted])
                blank = blank if self._wanted else blank[blank < numbers[-1]]
            for number in blank[:1]:
                example = f"{text.name}, line {number}"
                self._ledger.leave_out("lines that are blank", example, len(blank))
            yield spans


def _lines(text: Stretch, keep_spaces: bool) -> Iterator[tuple[Spans, Array]]:
    """Those that are not blank, and the others' numbers. LF, CRLF and CR all end a line."""
    start = len(codecs.BOM_UTF8) if text.read(0, 3) == codecs.BOM_UTF8 else 0
    lines_before, last_byte = 0, 0
    for offset in range(start, text.size + 1, _BLOCK_BYTES):
        raw = text.read(offset, _BLOCK_BYTES)
        if b"\0" in raw:
            refuse_other_format(text)
            raise DataError(
                f"{text.name} is not UTF-8 text: it has a zero at byte {offset + raw.index(0):,}; "
                "if it is UTF-16, save it as UTF-8"
            )
        block = np.frombuffer(raw if len(raw) == _BLOCK_BYTES else raw + b"\n", np.uint8)
        breaks = np.flatnonzero((block == _LF) | (block == _CR))
        before = np.where(breaks, block[breaks - 1], last_byte)
        ends_line = (block[breaks] == _CR) | (before != _CR)
        numbers = lines_before + np.cumsum(ends_line)
        starts = np.concatenate([[start], offset + breaks + 1])
        lengths = offset + breaks - starts[:-1]
        kept = lengths > 0
        if not keep_spaces:
            for line in np.flatnonzero(kept & ((before == _SPACE) | (before == _TAB))):
                kept[line] = not text.read(starts[line], lengths[line]).isspace()
        is_blank = ends_line & ~kept & (starts[:-1] < text.size)
        yield Spans(starts[:-1][kept], lengths[kept], numbers[kept]), numbers[is_blank]
        start, last_byte = int(starts[-1]), int(block[-1])
        lines_before = int(numbers[-1]) if len(numbers) else lines_before
