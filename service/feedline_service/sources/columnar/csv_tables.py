"""The table in a CSV file, as spreadsheets and people save one. Other rows go to the ledger."""

import contextlib
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice

from feedline._errors import DataError
from feedline.sources import Csv
from feedline_service.core.ledger import Ledger
from feedline_service.sources.columnar.csv_layout import (
    ListsPictures,
    find_layout,
    find_separator,
    first_rows,
    has_path,
    letters_of,
    may_be_remark,
    most_have_paths,
    some_have_paths,
    sparse_separator,
)
from feedline_service.sources.columnar.csv_rows import QUOTE_ADVICE, Quoting, Row, lines_of, rows_of
from feedline_service.sources.spans import Stretch

SPACES_KEPT = "CSV texts keep the spaces within their quotes"
_LINES_SURVEYED, _MOST_LINES_SURVEYED = 200, 200_000
_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_UNLIKE_A_NAME = re.compile(r"-?\d+|.*\w\.[A-Za-z]\w{1,3}|# .*")
"""A whole number, a file's name or a remark."""


class Table:
    def __init__(self, file: Stretch, source: Csv, known: Collection[str], ledger: Ledger) -> None:
        """`known` holds the `letters_of` names that would mark a row as the header."""
        self._file, self._source, self._known, self._ledger = file, source, known, ledger
        head = self._head(count := _LINES_SURVEYED)
        self._hint = _HINT.fullmatch(head[0]) if head else None
        self._given_separator = source.separator or (self._hint and self._hint[1])
        self._quotes = source.quotes is not False
        self._survey(head)
        # Blank lines, or one long cell, may take up all of the first lines.
        while not self._layout.first_rows and len(head) == count < _MOST_LINES_SURVEYED:
            self._survey(head := self._head(count := count * 10))
        if self._layout.first_rows and count > _LINES_SURVEYED:
            ledger.corrected("a CSV table is read even if its first row ends far down")
        self.names, self.first_rows = self._layout.names, self._layout.first_rows
        if len(self.names) == 2 and not self.names[0]:
            ledger.corrected("a CSV header may name one column, beside unnamed row numbers")
        self._quoting = Quoting(self.separator)

    def _head(self, count: int) -> list[str]:
        with contextlib.closing(lines_of(self._file)) as lines:
            return list(islice(lines, count))

    def _unhinted(self, lines: Iterator[str]) -> Iterator[str]:
        return chain(["\n"], islice(lines, 1, None)) if self._hint else lines

    def _survey(self, head: list[str]) -> None:
        head = list(self._unhinted(iter(head)))
        best = self._separator_of(head, most_have_paths)
        self.separator = self._given_separator or sparse_separator(head, best) or best
        self._quotes_seem_text = self._source.quotes is None and self._are_quotes_text()
        rows = first_rows(head, self.separator, self._quotes and not self._quotes_seem_text)
        self._layout = find_layout(rows, self._known, most_have_paths, self._file.name)
        self._some_paths = some_have_paths(self._layout.first_rows)
        if not self._layout.has_paths and self._was_taken_for_pictures(head, rows, best):
            self._ledger.corrected("a few CSV texts that end in .jpg make no table of pictures")
        if self.separator != best:
            self._ledger.corrected("a CSV table's separator is found though most cells are empty")

    def _separator_of(self, head: list[str], lists_pictures: ListsPictures) -> str:
        return self._given_separator or find_separator(head, self._quotes, lists_pictures)

    def _was_taken_for_pictures(self, head: list[str], rows: list[Row], separator: str) -> bool:
        """Whether a release, for which one path sufficed, cut the table otherwise."""
        return (
            self._separator_of(head, some_have_paths) != separator
            or find_layout(rows, self._known, some_have_paths, "").top != self._layout.top
        )

    def _are_quotes_text(self) -> bool:
        """Many programs write tabs with no quoting at all. Any row may be the one that shows it."""
        if self.separator != "\t":
            return False
        quoting, most = Quoting("\t"), self._source.limit and self._source.limit + _LINES_SURVEYED
        with contextlib.closing(lines_of(self._file)) as lines:
            for row in islice(rows_of(self._unhinted(lines), "\t"), most):
                quoting.add(row)
                if quoting.are_needed:
                    break
        return quoting.are_text

    def rows(self) -> Iterator[Row]:
        """Those of the data, bad ones included."""
        layout, width = self._layout, len(self.names)
        if self._quotes_seem_text:
            self._ledger.corrected("quotes that a TSV file does not escape are text")
        lines = self._unhinted(lines_of(self._file))
        for row in rows_of(lines, self.separator, self._quotes and not self._quotes_seem_text):
            if row.is_runaway or (row.fault and not width):
                raise DataError(f"{self._place(row)}: {QUOTE_ADVICE}")
            self._quoting.add(row)
            if layout.header and row.line == layout.top:
                continue
            if reason := self._why_no_data(row, width):
                self._ledger.leave_out(reason, self._place(row))
            elif not width:
                raise DataError(f"{self._place(row)} is too far down; remove the lines above it")
            elif len(row.cells) > width:
                fault = f"it has {len(row.cells)} cells, not {width}"
                yield row._replace(fault=f"{fault}; quote cells that hold {self.separator!r}")
            else:
                yield row

    def _why_no_data(self, row: Row, width: int) -> str | None:
        header, top, _, has_paths = self._layout
        if row.line <= max(top, bool(self._hint)):
            return "rows above the table"
        if not (row.cells or row.fault):
            if has_paths or not any(row.quoted.values()):
                return "rows that are blank"
            self._ledger.corrected(SPACES_KEPT)
        if header and width > 1 and row.cells == header.cells:  # As joined files do.
            return "rows that repeat the header"
        if may_be_remark(row, width, self._some_paths):
            is_data = has_path(row) if has_paths else row.width >= width or 0 in row.quoted
            if not is_data:
                return "rows that are remarks"
            self._ledger.corrected("full CSV rows that begin with # are data")
        return None

    def _place(self, row: Row) -> str:
        return f"{self._file.name}, line {row.line}"

    def warnings(self) -> Iterator[str]:
        """For once the rows have been read."""
        if self._quotes_seem_text:
            yield (
                f"the quotes in {self._file.name} are read as text, since they do not enclose its "
                "cells; to settle that, set quotes to false or true"
            )
        lone = self._quoting.first_lone
        if lone and self._quoting.may_swallow and self._source.quotes is None:
            yield (
                f"{self._place(lone)}: a quote makes one row of {len(lone.lines):,} lines that "
                "look like rows; set quotes: false if quotes are only text, or else true"
            )
        if header := self._layout.header:
            yield from self._doubts_about(header)

    def _doubts_about(self, header: Row) -> Iterator[str]:
        # The first column, if it has no name, holds the row numbers that pandas writes.
        for place, name in enumerate(() if self._source.fields else self.names[1:], 1):
            if not name and any(row.cell(place) for row in self.first_rows):
                yield (
                    f"{self._place(header)}, the header, has no name for column {place + 1}, "
                    "which is left out; name it, or remove this line if the names are below"
                )
        if not any(letters_of(cell) in self._known for cell in header.cells):
            for cell in islice(filter(_UNLIKE_A_NAME.fullmatch, header.cells), 1):
                yield (
                    f"{self._place(header)} is taken for the header, though {cell[:40]!r} is an "
                    "odd name; add a header above a row of data, or remove a remark"
                )
