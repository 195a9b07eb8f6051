"""A file's bytes that stay where they are stored, until some of them are wanted."""

import io
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

_FIRST_READ_BYTES, _MOST_READ_BYTES = 1 << 16, 1 << 22


class Extent(ABC):
    """It stands in a sample for `bytes`, which only a `DecodeFile` step is ready for."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """These must lie within it. It raises what a reader's `read` may."""

    @abstractmethod
    def identity(self) -> bytes | None:
        """Changes whenever the bytes may have. None if that cannot be told just now."""

    def __bytes__(self) -> bytes:
        return self.read(0, len(self))


File = bytes | Extent


@dataclass(frozen=True)
class Stretch:
    """Some of the time that a video or a recording lasts. It holds the whole file."""

    file: File


def read_part(file: File, offset: int, length: int) -> bytes:
    """Less than was asked for, at the file's end."""
    if isinstance(file, bytes):
        return file[offset : offset + length]
    return file.read(offset, min(length, len(file) - offset)) if offset < len(file) else b""


class Shifted(Extent):
    """A file from some way in, and followed by so many zeros."""

    def __init__(self, file: File, start: int, zeros: int = 0) -> None:
        self._file, self._start, self._zeros = file, start, zeros

    def __len__(self) -> int:
        return max(len(self._file) - self._start, 0) + self._zeros

    def read(self, offset: int, length: int) -> bytes:
        return read_part(self._file, self._start + offset, length).ljust(length, b"\0")

    def identity(self) -> None:
        return None


class FileReader:
    """Reads further ahead the longer it reads straight on, since each read may be a request."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0
        self._block, self._block_start = b"", 0
        self.last_run = range(0)
        """The bytes that have been given since it last jumped."""
        self.failure: Exception | None = None
        """Of the storage. A decoder would take it for the file's end, or for damage."""

    def read(self, count: int) -> bytes:
        if not 0 <= self._at < len(self._file) or self.failure:
            return b""
        if not 0 <= (within := self._at - self._block_start) < len(self._block):
            goes_on = 0 <= within < 2 * len(self._block)
            size = min(max(2 * len(self._block) * goes_on, _FIRST_READ_BYTES), _MOST_READ_BYTES)
            try:
                self._block = read_part(self._file, self._at, size)
            except Exception as error:
                self.failure = error
                return b""
            self._block_start, within = self._at, 0
        part = self._block[within : within + count]
        start = self.last_run.start if self.last_run.stop == self._at else self._at
        self._at += len(part)
        self.last_run = range(start, self._at)
        return part

    def readinto(self, buffer: Any) -> int:
        """Fills it, since libsndfile takes a short read for the file's end."""
        done = 0
        while done < len(buffer) and (part := self.read(len(buffer) - done)):
            buffer[done : done + len(part)] = part
            done += len(part)
        return done

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_CUR: self._at, io.SEEK_END: len(self._file)}.get(whence, 0)
        return self._at

    def tell(self) -> int:
        return self._at
