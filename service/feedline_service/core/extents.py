"""A file's bytes that stay where they are stored, until some of them are wanted."""

from abc import ABC, abstractmethod


class Extent(ABC):
    """It stands in a sample for `bytes`, which only `decode_video` is ready for."""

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


def read_part(file: File, offset: int, length: int) -> bytes:
    """Less than was asked for, at the file's end."""
    if isinstance(file, bytes):
        return file[offset : offset + length]
    return file.read(offset, min(length, len(file) - offset)) if offset < len(file) else b""
