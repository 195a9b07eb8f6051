"""A user's file as memory, from which many small parts are quicker to take than to read."""

import mmap
import os

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.storage.checksums import BLOCK_BYTES, IndexedFile

_PIECE_BYTES = 16 * BLOCK_BYTES


class MappedFile:
    """Only for a file that is not remote. A piece is checked once, while the file is untouched."""

    def __init__(self, file: IndexedFile) -> None:
        self._file = file
        self._map: tuple[os.stat_result, Array] | None = None
        self._stamp: int | None = None
        self._is_checked = np.zeros(0, bool)

    def take(self, start: int, row_bytes: int, rows: Array) -> Array:
        """Some of the rows that follow one another from `start`."""
        memory = self._memory()
        table = memory[start : start + (rows.max() + 1) * row_bytes].reshape(-1, row_bytes)
        taken = table.take(rows, axis=0)
        if self._file.summed:  # Afterwards, so that a write at any moment is noticed.
            self._check(memory, start + rows * row_bytes, row_bytes)
        return taken

    def _memory(self) -> Array:
        """The file is opened each time, so that it is judged as for any other read."""
        with self._file.roots.open(self._file.path, self._file.size) as file:
            facts = os.fstat(file.fileno())
            if not (self._map and os.path.samestat(facts, self._map[0])):
                memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                self._map, self._stamp = (facts, np.frombuffer(memory, np.uint8)), None
        return self._map[1]

    def _check(self, memory: Array, offsets: Array, length: int) -> None:
        file, stamp = self._file, self._file.roots.stamp(self._file.path)
        if stamp is None or stamp != self._stamp:
            self._stamp, self._is_checked = stamp, np.zeros(file.size // _PIECE_BYTES + 1, bool)
        within = np.append(np.arange(0, length, _PIECE_BYTES), length - 1)
        pieces = (offsets[:, None] + within) // _PIECE_BYTES
        for piece in set(pieces[~self._is_checked[pieces]].tolist()):
            start = piece * _PIECE_BYTES
            file.check(start, memory[start : min(start + _PIECE_BYTES, file.summed)].tobytes())
            self._is_checked[piece] = True
