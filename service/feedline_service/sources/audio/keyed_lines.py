"""Joins files by the ids that begin their lines: on disk, since each may have many millions."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from feedline._errors import DataError


class KeyedLines:
    def __init__(self, scratch: Path) -> None:
        import sqlite3  # Some builds of Python lack it, and nothing else needs it.

        self._scratch, self._db = scratch, sqlite3.connect(scratch)
        self._files: set[str] = set()
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE lines (file, number, key, second, rest, UNIQUE (file, key))"
        )

    def add(self, file: str, shown_as: str, lines: Iterable[tuple[int, str, str]]) -> None:
        """Each line as its number, its id and the rest."""
        self._files.add(file)
        for number, key, rest in lines:
            row = file, number, key, "".join(rest.split(None, 1)[:1]), rest
            if not self._db.execute("INSERT OR IGNORE INTO lines VALUES (?,?,?,?,?)", row).rowcount:
                raise DataError(f"{shown_as}, line {number} has the id {key!r} again; keep one")

    def of(self, file: str) -> Iterator[tuple[int, str, str]]:
        """In the order in which they were added."""
        query = "SELECT number, key, rest FROM lines NOT INDEXED WHERE file = ? ORDER BY rowid"
        return self._db.execute(query, (file,))

    def get(self, file: str, key: str) -> str | None:
        query = "SELECT rest FROM lines WHERE file = ? AND key = ?"
        found = file in self._files and self._db.execute(query, (file, key)).fetchone()
        return found[0] if found else None

    def unnamed(self, file: str, other: str, *, by_second_word: bool = False) -> tuple[int, int]:
        """How many of a file's ids no line of the other names, and the line of the first."""
        query = (
            "SELECT count(*), min(number) FROM lines WHERE file = ? AND key NOT IN "
            "(SELECT CASE WHEN ? THEN second ELSE key END FROM lines WHERE file = ?)"
        )
        count, first = self._db.execute(query, (file, by_second_word, other)).fetchone()
        return count, first

    def close(self) -> None:
        self._db.close()
        self._scratch.unlink()
