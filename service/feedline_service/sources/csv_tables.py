"""The table in a CSV file, as spreadsheets and people save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from feedline._errors import DataError
from feedline_service.sources.image_folder import IMAGE_EXTENSIONS
from feedline_service.sources.spans import Stretch, refuse_other_format

_SEPARATORS = ",;\t| "
_LINES_SURVEYED = 200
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
    header, start = _find_header(first, known)
    width = max((len(row.cells) for row in first[start:]), default=0)
    names = list(map(plain_name, header)) or [f"column_{n + 1}" for n in range(width)]
    first_line = first[start].line if start < len(first) else len(head) + 1

    def rows() -> Iterator[Row]:
        for row in _rows(chain(head, lines), separator, file.name):
            # Joined files repeat their header.
            if row.line >= first_line and row.cells != header and not _is_remark(row, len(names)):
                if len(row.cells) > len(names):
                    fault = f"it has {len(row.cells)} cells, not {len(names)}"
                    row = row._replace(fault=f"{fault}; quote cells that hold {separator!r}")
                yield row

    return Table(names, separator, first[start:], rows())


def _lines(file: Stretch) -> Iterator[str]:
    file.file.seek(file.start)
    with io.TextIOWrapper(file.file, "utf-8", "surrogateescape", newline="") as text:
        for number, line in enumerate(text, 1):
            if "\0" in line or not (line.isascii() or _is_unicode(line)):
                refuse_other_format(file)
                raise DataError(f"{file.name}, line {number} is not UTF-8; save it as CSV UTF-8")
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
    rows = [row.cells for row in _first_rows(head, separator)]
    paths = sum(any(map(is_image_path, cells)) for cells in rows)
    if separator == " ":  # Names and sentences hold spaces too, so only a path's end shows it.
        return paths - 1, False, 0
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    return paths, width > 1, count * (1 + (width > 1 and _is_first(rows, width)))


def _is_first(rows: list[list[str]], width: int) -> bool:
    """Whether the first row of that width could be a header. Decimal commas cut none."""
    cells = next(cells for cells in rows if len(cells) == width)
    return not any(re.search(r"\d$", cell) for cell in cells[:-1])


def _is_remark(row: Row, width: int) -> bool:
    return width > 1 and len(row.cells) == 1 and row.cells[0].startswith("#")


def _find_header(rows: list[Row], known: Collection[str]) -> tuple[list[str], int]:
    """The header's cells, if there is one, and where the data begins. Titles may stand above."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    paths = [n for n, row in enumerate(rows) if any(map(is_image_path, row.cells))]
    width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0] if rows else 0
    candidates = [
        number
        for number, row in enumerate(rows[: paths[0] if paths else None])
        if len(row.cells) >= width and filled[number] >= min(2, width)
    ]
    named = [n for n in candidates if any(letters_of(cell) in known for cell in rows[n].cells)]
    if not candidates:
        return [], paths[0] if paths else 0
    if paths and not named and any(cell.isdigit() for cell in rows[candidates[-1]].cells[1:2]):
        return [], candidates[0]
    number = named[0] if named else candidates[-1 if paths else 0]
    return rows[number].cells, number + 1
