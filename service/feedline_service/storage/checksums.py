"""Tells whether part of a user's file is still what was indexed, whatever its size and times.

The index keeps the CRC-32C of the file up to each block's end. So one pass over any run of blocks,
from the sum before it, must come to the sum after it.
"""

import os
from array import array
from functools import partial
from itertools import repeat
from typing import BinaryIO

import google_crc32c
import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import ChangedDataError
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.index import Index, IndexWriter
from feedline_service.storage.roots import Roots

BLOCK_BYTES = 4096
"""Part of the index's format."""
_CHUNK_BYTES = 256 * BLOCK_BYTES
_SUMS = "sums"
_OTHER_BYTES = "it has its old size, but other bytes than when it was indexed"


class Summing:
    """Reads a file for a scan. It sums all up to the furthest read, with no second pass."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._sums = array("I", [0])
        self._window, self._summed = b"", 0

    def read(self, offset: int, length: int) -> bytes:
        """Within the file's size."""
        end = offset + length
        while self._summed < end:
            if offset > self._summed:
                self._window = self._next(_CHUNK_BYTES)
            else:
                kept = self._window[max(0, len(self._window) - (self._summed - offset)) :]
                missing = _blocks(end - self._summed) * BLOCK_BYTES
                self._window = kept + self._next(max(missing, _CHUNK_BYTES))
        if (within := offset - (self._summed - len(self._window))) < 0:
            return _read_from(self._file, offset, length)
        return self._window[within : within + length]

    def store(self, index: IndexWriter, end: int | None = None) -> list[int]:
        """Keeps the sums up to `end`, or as far as was read, and says where they are."""
        end = self._summed if end is None else end
        self.read(end, 0)
        first, count = index.size_of(_SUMS) // self._sums.itemsize, _blocks(end) + 1
        index.extend(_SUMS, np.asarray(self._sums)[:count], "<u4")
        return [first, first + count]

    def _next(self, length: int) -> bytes:
        chunk = _read_from(self._file, self._summed, min(length, self._size - self._summed))
        total, extend, append = self._sums[-1], google_crc32c.extend, self._sums.append
        for start in range(0, len(chunk), BLOCK_BYTES):
            append(total := extend(total, chunk[start : start + BLOCK_BYTES]))
        self._summed += len(chunk)
        return chunk


def _read_from(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    if len(data := file.read(length)) < length:
        raise ChangedDataError("it was cut short while it was read")
    return data


def checksum_of(index: IndexWriter) -> str | None:
    """Stands for all the bytes that were summed."""
    return index.digest_of(_SUMS) if index.size_of(_SUMS) else None


class IndexedFile(WholeFile):
    """A file that is read where it lies. An index from before sums knows only its size."""

    def __init__(
        self, roots: Roots, path: str, size: int, index: Index, stored_at: list[int] | None
    ) -> None:
        super().__init__(roots, roots.locate(path), size)
        self._sums: Array | None = index[_SUMS][slice(*stored_at)] if stored_at else None

    @property
    def summed(self) -> int:
        return 0 if self._sums is None else min((len(self._sums) - 1) * BLOCK_BYTES, self.size)

    def read_rows(self, offsets: Array, length: int) -> bytes:
        """So many bytes from each offset, joined. The file is on this machine, and has sums."""
        assert self._sums is not None
        firsts, lasts = offsets // BLOCK_BYTES, -(-(offsets + length) // BLOCK_BYTES)
        starts = firsts * BLOCK_BYTES
        sizes = np.minimum(lasts * BLOCK_BYTES, self.size) - starts
        with self.roots.open(self.path, self.size) as file:
            read = list(map(os.pread, repeat(file.fileno()), sizes.tolist(), starts.tolist()))
        sums = map(google_crc32c.extend, self._sums[firsts].tolist(), read)
        if list(sums) != self._sums[lasts].tolist():
            raise ChangedDataError(_OTHER_BYTES)
        within = (offsets - starts).tolist()
        return b"".join([each[at : at + length] for each, at in zip(read, within, strict=True)])

    def read(self, offset: int, length: int) -> bytes:
        fetch = partial(self.roots.read, self.path, self.size)
        if self._sums is None:
            return fetch(offset, length)
        start, end = offset - offset % BLOCK_BYTES, _blocks(offset + length) * BLOCK_BYTES
        blocks = fetch(start, min(end, self.size) - start)
        self.check(start, blocks)
        return blocks[offset - start : offset - start + length]

    def check(self, start: int, blocks: bytes) -> None:
        """Whole blocks, all of which were summed."""
        assert self._sums is not None
        before = self._sums.item(start // BLOCK_BYTES)
        if google_crc32c.extend(before, blocks) != self._sums.item(_blocks(start + len(blocks))):
            raise ChangedDataError(_OTHER_BYTES)


def _blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES)
