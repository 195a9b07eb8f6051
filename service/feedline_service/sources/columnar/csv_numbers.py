"""Numbers in a table's cells, whichever decimal mark they have."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError

_GROUPED = r"[1-9]\d{{0,2}}(?:[{}\s'\u2019]\d{{3}})+"
_NUMBER = {
    mark: rf"[-+\u2212]?(?:(?:\d+|{_GROUPED.format(other)})(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
_FORMS = re.compile(
    r"(?P<padded>0\d+)|(?P<whole>[-+\u2212]?\d{1,18})|(?P<long>\d+)"
    r"|(?P<text>\d+(?: \d+)+)"  # Several labels, or a box. Spreadsheets group with other spaces.
    r"|(?P<either>[-+\u2212]?[1-9]\d{0,2}[.,]\d{3})"
    rf"|(?P<point>{_NUMBER['.']})|(?P<comma>{_NUMBER[',']})"
    r"|(?P<empty>(?i:|#?n/?a|nan|null|none|-))",
)
_PATTERNS = {mark: re.compile(pattern) for mark, pattern in _NUMBER.items()}
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class Tally:
    """How one column's cells are written."""

    def __init__(self) -> None:
        self._forms: Counter[str] = Counter()
        self._doubtful = ""
        self.maybe_list = ""
        """A cell such as 1,2 in a table of commas."""
        # The decimal marks by which some cell is written as a float, and by which it is not whole.
        self._floats: set[str] = set()
        self._fractions: set[str] = set()

    def add(self, cells: Iterable[str], separator: str) -> None:
        for cell, count in Counter(cells).items():
            form = found.lastgroup or "" if (found := _FORMS.fullmatch(cell)) else "text"
            if form == "either" and "." in cell and separator != ";":
                form = "point"  # Where points group thousands, semicolons part the cells.
            self._forms[form] += count
            if form == "comma" and separator == ",":
                self.maybe_list = self.maybe_list or cell
            if form in ("either", "point", "comma"):
                self._doubtful = self._doubtful or (cell if form == "either" else "")
                for mark in {".", ","} - self._fractions:
                    if _PATTERNS[mark].fullmatch(cell):
                        number = _number(cell, mark)
                        self._floats.update([mark] if isinstance(number, float) else [])
                        self._fractions.update([mark] if number % 1 else [])

    def is_numbers(self, *, is_label: bool) -> bool:
        """Whether most cells are. Leading zeros and great length mark an id, which is text."""
        forms = self._forms
        if forms["long"] or (forms["padded"] and not is_label):
            return False
        return forms.total() - forms["empty"] > 2 * forms["text"]

    def doubt(self) -> str:
        """A cell that could be read two ways, if no other cell shows which."""
        return "" if self._forms["point"] or self._forms["comma"] else self._doubtful

    def decimal_mark(self) -> str:
        return "," if self._forms["comma"] > self._forms["point"] else "."

    def dtype(self, mark: str, *, is_label: bool) -> str:
        # Pandas writes whole labels as 1.0 once one of them is missing.
        return "float64" if mark in (self._fractions if is_label else self._floats) else "int64"


def number_in(cell: str, mark: str) -> Array:
    if cell.isdecimal() and len(cell) < 19:
        return np.array(int(cell))
    if cell.lower() in _TRUTHS:
        return np.array(_TRUTHS[cell.lower()])
    if not _PATTERNS[mark].fullmatch(cell):
        raise BadSampleError(f"is {cell[:40]!r}, which is not a number")
    return np.array(_number(cell, mark))


def _number(cell: str, mark: str) -> int | float:
    plain = re.sub(rf"[^-\deE{mark}]", "", cell.replace("\u2212", "-")).replace(mark, ".")
    is_whole = plain.lstrip("-").isdigit() and len(plain) < 20
    return int(plain) if is_whole else float(plain)
