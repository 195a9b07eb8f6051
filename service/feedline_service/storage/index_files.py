"""Notices when the files of an open index change. They are mapped, so a change would be read."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import ParamSpec, TypeVar

from feedline._errors import UnavailableError

P = ParamSpec("P")
T = TypeVar("T")
Marks = dict[str, list[int]]


class DamagedIndexError(UnavailableError):
    """A server builds the index again at the next request, so asking again helps."""

    @classmethod
    def of(cls, folder: Path, how: str) -> "DamagedIndexError":
        return cls(f"the index {folder} is damaged ({how}), and must be built again")


class IndexFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self.marks = folder, _marks_in(folder)
        # By descriptor: that waits for no disk, and a file that is only removed stays good.
        self._held: dict[int, tuple[int, int]] = {}
        weakref.finalize(self, _close_all, self._held).atexit = False
        for name, (size, modified, *_) in self.marks.items():
            if size:
                self._held[os.open(folder / name, os.O_RDONLY)] = size, modified

    @property
    def size(self) -> int:
        return sum(size for size, *_ in self.marks.values())

    def are_in_place(self) -> bool:
        """Whether whoever opens the folder now finds these very files. It reads the disk."""
        with contextlib.suppress(OSError):
            return _marks_in(self._folder) == self.marks
        return False

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """For what finds the files by name, and so might find others than those that are held."""
        try:
            yield
        finally:
            if not self.are_in_place():
                raise DamagedIndexError.of(self._folder, "a file changed as it was opened")

    def watching(self, read: Callable[P, T]) -> Callable[P, T]:
        """`read`, but it raises rather than return what it took from a file that has changed."""

        def watched(*args: P.args, **kwargs: P.kwargs) -> T:
            self._check()  # To read beyond the end of a mapped file kills the process.
            try:
                return read(*args, **kwargs)
            finally:
                self._check()

        return watched

    def _check(self) -> None:
        with contextlib.suppress(OSError):
            facts = map(os.fstat, self._held)
            if [(each.st_size, each.st_mtime_ns) for each in facts] == [*self._held.values()]:
                return
        raise DamagedIndexError.of(self._folder, "a file changed while it was in use") from None


def _marks_in(folder: Path) -> Marks:
    with os.scandir(folder) as entries:
        found = {entry.name: entry.stat() for entry in entries if entry.is_file()}
    # A file that several indexes share has a new change time whenever one of them comes or goes.
    return {
        name: [f.st_size, f.st_mtime_ns, f.st_ctime_ns * (f.st_nlink == 1), f.st_ino]
        for name, f in found.items()
    }


def _close_all(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
