"""A table's column of paths, whose files are looked for while it is indexed."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

from feedline._errors import SpecError
from feedline_service.sources.reader import Scan
from feedline_service.storage.finding import size_if_file
from feedline_service.storage.roots import is_remote, joined, printable

MISSING = -1
_WINDOWS_PATH = re.compile(r"[A-Za-z]:/|//")


def folder_of(root: str | None, table: str) -> str:
    """Where a table's relative paths begin."""
    return root or os.path.dirname(table) or "."


def with_slashes(path: str) -> str:
    return path.replace("\\", "/")


class FileColumn:
    """Stores each file's size in the array `{array}.sizes`, beside the blobs of their paths."""

    def __init__(self, array: str, root: str | None, scan: Scan) -> None:
        self._array, self._root, self._scan = array, root, scan
        self._real_folder = lru_cache(1 << 16)(scan.site.roots.locate)
        self._missing, self._first_missing = 0, ""
        self.named, self.is_remote = 0, False

    def add(
        self, paths: Sequence[str], table: str, places: Sequence[int], unit: str = "line"
    ) -> list[bool]:
        """Gives which of the files exist. An empty path is not looked for."""
        sizes = [
            self._size(path, table, f"{unit} {place}") if path else MISSING
            for path, place in zip(paths, places, strict=True)
        ]
        self._scan.index.extend(f"{self._array}.sizes", sizes)
        return [size != MISSING for size in sizes]

    def _size(self, path: str, table: str, place: str) -> int:
        size, self.named = None, self.named + 1
        if not (_WINDOWS_PATH.match(path) or "\0" in path):
            top = self._real_folder(folder_of(self._root, table))
            folder, name = os.path.split(joined(top, path))
            try:
                path = os.path.join(self._real_folder(folder), name)
                size = size_if_file(path, self._scan.site.roots)
            except SpecError as error:
                raise SpecError(f"{printable(table)}, {place}: {error}") from None
            self.is_remote = self.is_remote or is_remote(path)
        if size is None:
            self._missing += 1
            self._first_missing = self._first_missing or printable(
                f"{table}, {place} (looked for {path})"
            )
        return MISSING if size is None else size

    def warnings(self, key: str) -> list[str]:
        return self.about_missing(
            f"files in the column {key!r}",
            "paths are relative to the table's folder, or to root if you give one. "
            "If they are not paths, declare dtype: text for the column in fields",
        )

    def about_missing(self, files: str, advice: str) -> list[str]:
        """A warning if some are missing. It raises if all are."""
        if self._missing and self._missing == self.named:
            raise SpecError(f"none of the {files} exists, from {self._first_missing} on; {advice}")
        warning = f"{self._missing:,} file(s) do not exist, such as that of {self._first_missing}"
        return [warning] if self._missing else []
