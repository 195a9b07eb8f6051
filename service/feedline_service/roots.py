"""The folders that specs may read. Every file access of a source goes through here."""

import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from feedline._errors import SpecError, UsageError
from feedline_service.failures import ChangedDataError


@dataclass(frozen=True)
class Roots:
    folders: tuple[str, ...]
    """Real paths. Relative paths in specs are under the first."""

    @classmethod
    def of(cls, folders: Iterable[str | Path]) -> Self:
        real = tuple(os.path.realpath(os.path.expanduser(folder)) for folder in folders)
        for folder in real:
            if not os.path.isdir(folder):
                raise UsageError(f"the data root {folder} is not a folder")
        return cls(real)

    def locate(self, path: str) -> str:
        """Where a spec's path really leads."""
        return self.follow(os.path.join(self.folders[0], os.path.expanduser(path)))

    def follow(self, path: str) -> str:
        if "\0" in path:
            raise SpecError(f"{printable(path)!r} cannot be a path: it holds a NUL character")
        real = os.path.realpath(path)
        if not self._holds(real):
            where = "is" if real == os.path.abspath(path) else f"leads to {real}, which is"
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

    def read(self, path: str, indexed_size: int | None = None) -> bytes:
        with self.open(path, indexed_size) as file:
            return file.read()

    def _holds(self, real: str) -> bool:
        return any(f"{real}/".startswith(f"{folder.rstrip('/')}/") for folder in self.folders)


def _real_path(descriptor: int, path: str) -> str:
    if sys.platform == "linux":
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return os.path.realpath(path)


def printable(name: str | bytes) -> str:
    """A file's name as valid text, whatever its bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")
