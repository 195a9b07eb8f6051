"""The folders that specs may read. Every file access of a source goes through here."""

import os
import stat
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from xxhash import xxh3_64_intdigest

from feedline._errors import SpecError, UsageError
from feedline_service.core.failures import ChangedDataError
from feedline_service.storage import objects

_FINE_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9


@dataclass(frozen=True)
class Roots:
    folders: tuple[str, ...]
    """Real paths, or URLs. Relative paths in specs are under the first."""

    @classmethod
    def of(cls, folders: Iterable[str | Path]) -> Self:
        return cls(tuple(map(_checked_root, map(str, folders))))

    @property
    def has_buckets(self) -> bool:
        return any(map(objects.is_url, self.folders))

    def locate(self, path: str) -> str:
        """Where a spec's path really leads."""
        whole = (
            path
            if objects.is_url(path)
            else os.path.join(self.folders[0], os.path.expanduser(path))
        )
        return self.follow(whole)

    def follow(self, path: str) -> str:
        if "\0" in path:
            raise SpecError(f"{printable(path)!r} cannot be a path: it holds a NUL character")
        real = objects.normalized(path) if objects.is_url(path) else os.path.realpath(path)
        if not self._holds(real):
            where = "is" if real in (path, os.path.abspath(path)) else f"leads to {real}, which is"
            folder = os.path.dirname(real) if os.path.isfile(real) else real
            raise SpecError(
                printable(
                    f"{path} {where} outside the data roots ({', '.join(self.folders)}); "
                    f"to allow it, start the server with one more: --data-root {folder}"
                )
            )
        return real

    def open(self, path: str, indexed_size: int | None = None) -> BinaryIO:
        """Judges the file that was opened, so a link swapped in after indexing leads nowhere."""
        if objects.is_url(path):
            return objects.open_object(self.follow(path))
        # Without O_NONBLOCK, a named pipe in a file's place would hang here.
        file = open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
        facts = os.fstat(file.fileno())
        if not (stat.S_ISREG(facts.st_mode) and self._holds(_real_path(file.fileno(), path))):
            change = "it is not a plain file under the data roots"
        elif indexed_size not in (None, facts.st_size):
            change = f"it had {indexed_size:,} bytes when indexed and has {facts.st_size:,} now"
        else:
            return file
        file.close()
        raise ChangedDataError(change)

    def read(
        self, path: str, indexed_size: int | None = None, offset: int = 0, length: int | None = None
    ) -> bytes:
        if objects.is_url(path):
            return objects.read(self.follow(path), indexed_size, offset, length)
        with self.open(path, indexed_size) as file:
            data = file.read() if length is None else os.pread(file.fileno(), length, offset)
        if length not in (None, len(data)):
            raise ChangedDataError("it was cut short while it was read")
        return data

    def stamp(self, *paths: str) -> int | None:
        """Changes whenever any of these files does. None if that cannot be told just now."""
        try:
            marks = [
                objects.mark(self.follow(path)) if objects.is_url(path) else _mark(path)
                for path in paths
            ]
        except OSError:  # Reading the file will say what is wrong.
            return None
        return None if None in marks else xxh3_64_intdigest(repr(marks).encode())

    def _holds(self, real: str) -> bool:
        if objects.ANY_URL in self.folders and objects.is_url(real):
            return True
        return any(f"{real}/".startswith(f"{folder.rstrip('/')}/") for folder in self.folders)


def _mark(path: str) -> tuple[int, int, int] | None:
    facts = os.stat(path)
    # A file's clock moves in ticks, so a second write within one would leave no trace.
    tick = _FINE_TICK_NS if facts.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    if abs(time.time_ns() - facts.st_ctime_ns) < tick:
        return None
    # The change time moves even under `cp -p` and `rsync -t`, which set the other one back.
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _checked_root(folder: str) -> str:
    if folder == objects.ANY_URL:
        return folder
    if objects.is_url(folder):
        objects.check(folder)
        return objects.normalized(folder)
    if not os.path.isdir(real := os.path.realpath(os.path.expanduser(folder))):
        raise UsageError(f"the data root {real} is not a folder")
    return real


def _real_path(descriptor: int, path: str) -> str:
    if sys.platform == "linux":
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return os.path.realpath(path)


def printable(name: str | bytes) -> str:
    """A file's name as valid text, whatever its bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")
