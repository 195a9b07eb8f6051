"""The table in a CSV file, as spreadsheets and people save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import NamedTuple

from feedline._errors import DataError
from feedline_service.sources.images.image_folder import IMAGE_EXTENSIONS
from feedline_service.sources.spans import Stretch, refuse_other_format

_SEPARATORS = ",;\t| "
_LINES_SURVEYED = 200
_MOST_TITLES = 5
_MAX_CELL = 1 << 24
_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Less the spaces around each, and the empty ones at the end."""
    fault: str = ""


class Table(NamedTuple):
    names: list[str]
    """The header's, as `plain_name` gives them. With no header, they are column_1 and so on."""
    separator: str
    first_rows: list[Row]
    rows: Iterator[Row]


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.lstrip("#").strip().lower())


def letters_of(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return plain_name(name).replace("_", "")


def is_image_path(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_EXTENSIONS)


def open_table(file: Stretch, separator: str | None, known: Collection[str]) -> Table:
    """`known` holds the `letters_of` names that would mark a row as the header."""
    csv.field_size_limit(_MAX_CELL)
    lines = _lines(file)
    head = list(islice(lines, _LINES_SURVEYED))
    if head and (hint := _HINT.fullmatch(head[0])):
        head[0], separator = "\n", separator or hint[1]
    separator = separator or max(_SEPARATORS, key=lambda each: _merit(head, each))
    first = _first_rows(head, separator)
    header, top = _find_header(first, known, file.name)
    first = [row for row in first if row.line > top]
    names = list(map(plain_name, header)) or [f"column_{n + 1}" for n in range(_usual_width(first))]
    has_paths = any(map(_has_path, first))

    def rows() -> Iterator[Row]:
        for row in _rows(chain(head, lines), separator, file.name):
            is_header = len(header) > 1 and row.cells == header  # Joined files repeat it.
            is_remark = _is_remark(row, len(names)) or (has_paths and _is_long_remark(row))
            if row.line > top and not is_header and not is_remark:
                if len(row.cells) > len(names):
                    fault = f"it has {len(row.cells)} cells, not {len(names)}"
                    row = row._replace(fault=f"{fault}; quote cells that hold {separator!r}")
                yield row

    return Table(names, separator, first, rows())


def _lines(file: Stretch) -> Iterator[str]:
    file.file.seek(file.start)
    with io.TextIOWrapper(file.file, "utf-8", "surrogateescape", newline="") as text:
        for number, line in enumerate(text, 1):
            if "\0" in line or not (line.isascii() or _is_unicode(line)):
                refuse_other_format(file)
                fault = "holds a zero byte, as UTF-16 does" if "\0" in line else "is not UTF-8"
                raise DataError(f"{file.name}, line {number} {fault}; save it as CSV UTF-8")
            yield line.removeprefix("\ufeff")


def _is_unicode(line: str) -> bool:
    return not re.search("[\udc80-\udcff]", line)


def _rows(lines: Iterable[str], separator: str, file: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            fault = 'a quote is not closed where its cell ends; write a quote in a cell as ""'
            if reader.line_num > line:  # There is no telling how many rows it has swallowed.
                raise DataError(f"{file}, line {line}: {fault}") from None
            yield Row(line, [], fault)
            continue
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _first_rows(head: list[str], separator: str) -> list[Row]:
    rows = []
    try:
        for row in _rows(head, separator, ""):
            rows += [row] if row.cells else []
    except DataError:  # The lines end within a cell, or this is not the separator.
        pass
    return rows


def _merit(head: list[str], separator: str) -> tuple[int, bool, int]:
    """How well a separator frees paths, and cuts rows to one width. Ties go to the first."""
    rows = _first_rows(head, separator)
    paths = sum(map(_has_path, rows))
    if separator == " ":  # Names and sentences hold spaces too, so only a path's end shows it.
        return paths - 1, False, 0
    width = _usual_width(rows)
    return paths, width > 1, sum(len(row.cells) == width for row in rows)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_remark(row: Row, width: int) -> bool:
    return width > 1 and len(row.cells) == 1 and row.cells[0].startswith("#")


def _is_long_remark(row: Row) -> bool:
    """One that holds the separator. In a table of texts, this would be a row."""
    return bool(row.cells) and row.cells[0].startswith("# ") and not _has_path(row)


def _has_path(row: Row) -> bool:
    return any(map(is_image_path, row.cells))


def _find_header(rows: list[Row], known: Collection[str], file: str) -> tuple[list[str], int]:
    """The header's cells, if there is one, and the last line above the data, titles included."""
    width = _usual_width(rows)
    above = list(takewhile(lambda row: not _has_path(row), rows))
    has_paths = len(above) < len(rows)
    several = [row for row in above if sum(map(bool, row.cells)) >= min(2, width)]
    wide = [row for row in several if len(row.cells) >= width]
    rival = next((row.line for row in wide if not _is_long_remark(row)), None)
    for row in several if has_paths else several[:_MOST_TITLES]:
        if count := sum(letters_of(cell) in known for cell in row.cells):
            if not has_paths and rival and rival < row.line and count * 2 <= len(row.cells):
                raise DataError(
                    f"{file}: line {rival} or line {row.line} could be the header; "
                    "name its columns in fields, or remove any lines above it"
                )
            return row.cells, row.line
    # With no path to tell a row from a header, only a key such as column_1 says there is none.
    if wide and not has_paths and not any(re.fullmatch(r"column\d+", name) for name in known):
        return wide[0].cells, wide[0].line
    if wide and has_paths and not any(map(str.isdigit, wide[-1].cells)):
        return wide[-1].cells, wide[-1].line
    # A row that lacks its path must show as a bad one, and not pass for a title.
    titles = list(takewhile(lambda row: len(row.cells) < width or _is_remark(row, width), above))
    return [], titles[-1].line if titles else 0
