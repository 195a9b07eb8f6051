"""The rows of a CSV file, and what their quotes show of how it was written."""

import csv
import io
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from feedline._errors import DataError
from feedline_service.sources.spans import Stretch, refuse_other_format

_MAX_CELL = 1 << 24
OPEN_QUOTE = 'a quote is not closed where its cell ends; write a quote in a cell as ""'
"""A bad row's fault is part of the table's fingerprint, so it is never reworded."""
QUOTE_ADVICE = f"{OPEN_QUOTE}, or set quotes: false if quotes are only text"


class Row(NamedTuple):
    line: int
    lines: list[str]
    """As the file has them."""
    cells: list[str]
    """Less the spaces around each, and the empty ones at the end."""
    width: int
    """How many cells were written, empty ones included."""
    quoted: dict[int, str]
    """The cells that are in quotes, by place, with their spaces."""
    fault: str = ""

    @property
    def is_runaway(self) -> bool:
        """Its quote is not closed, and there is no telling how many rows that has swallowed."""
        return bool(self.fault) and len(self.lines) > 1

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""

    def text(self, place: int) -> str:
        """The cell, with any spaces that are within its quotes."""
        return self.quoted.get(place) or self.cell(place)


def lines_of(file: Stretch) -> Generator[str, None, None]:
    """Close it before going through the file again."""
    file.file.seek(file.start)
    text = io.TextIOWrapper(file.file, "utf-8", "surrogateescape", newline="")
    try:
        for number, line in enumerate(text, 1):
            if "\0" in line or not (line.isascii() or _is_unicode(line)):
                refuse_other_format(file)
                fault = "holds a zero byte, as UTF-16 does" if "\0" in line else "is not UTF-8"
                raise DataError(f"{file.name}, line {number} {fault}; save it as CSV UTF-8")
            yield line.removeprefix("\ufeff")
    finally:
        if not text.closed:
            text.detach()


def _is_unicode(line: str) -> bool:
    return not re.search("[\udc80-\udcff]", line)


def rows_of(lines: Iterable[str], separator: str, quotes: bool = True) -> Iterator[Row]:
    """Every line is in one of them, so blank rows are among them."""

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(_MAX_CELL)
    reader = csv.reader(
        noted(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        number, taken = reader.line_num + 1, list[str]()
        try:
            written = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield Row(number, taken, [], 0, {}, OPEN_QUOTE)
            continue
        cells = [cell.strip() for cell in written]
        while cells and not cells[-1]:
            cells.pop()
        quoted = _quoted(written, "".join(taken)) if quotes and '"' in taken[0] else {}
        yield Row(number, taken, cells, len(written), quoted)


def _quoted(cells: list[str], text: str) -> dict[int, str]:
    """The csv module does not say which cells had quotes, but their lengths lead to each start."""
    quoted, start = {}, 0
    for place, cell in enumerate(cells):
        while text.startswith(" ", start):
            start += 1
        if text.startswith('"', start):
            quoted[place] = cell
            start += cell.count('"') + 2
        start += len(cell) + 1
    return quoted


class Quoting:
    """Weighs whether a file's quotes enclose cells, or are text that its writer did not escape."""

    def __init__(self, separator: str) -> None:
        self._separator, self._width = separator, 0
        self._rows: Counter[str] = Counter()
        self.first_lone: Row | None = None
        """The first row whose quote may have swallowed the rows below."""

    def add(self, row: Row) -> None:
        if '"' in row.lines[0]:
            self._rows[self._sort(row)] += 1
        if len(row.lines) == 1 and row.cells:
            self._width = row.width

    def _sort(self, row: Row) -> str:
        if row.fault:
            return "broken"
        if not row.quoted:
            return "stray"  # As in 12" wide, which a writer that quotes would have quoted.
        if len(row.lines) == 1:
            is_needed = any(self._separator in cell for cell in row.quoted.values())
            return "separator" if is_needed and row.width == self._width else "enclosing"
        whole = [self._is_whole_row(line) for line in row.lines if line.strip()]
        if sum(whole) * 3 <= len(whole) * 2:
            return "lines"
        self.first_lone = self.first_lone or row
        # Two lines may look like rows by luck, and in a table of one column any line does.
        return "rows" if all(whole) and len(whole) > 2 and self._width > 1 else "maybe rows"

    def _is_whole_row(self, line: str) -> bool:
        is_indented = line.startswith(self._separator)
        return line.count(self._separator) == self._width - 1 and not is_indented

    @property
    def are_needed(self) -> bool:
        return bool(self._rows["separator"] or self._rows["lines"])

    @property
    def are_text(self) -> bool:
        """Whether they change some row, no row needs them, and most speak against them."""
        rows = self._rows
        against = rows["broken"] + rows["stray"] + rows["rows"]
        return not self.are_needed and rows.total() > rows["stray"] and against > rows["enclosing"]

    @property
    def may_swallow(self) -> bool:
        """Whether most cells of several lines would make whole rows, as prose does only by luck."""
        rows = self._rows
        is_telling = self._width > 1 or rows["stray"] > 0 or not rows["enclosing"]
        return is_telling and rows["rows"] + rows["maybe rows"] > rows["lines"]
