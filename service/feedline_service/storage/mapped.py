"""A user's file as memory, from which many small parts are quicker to take than to read."""

import mmap
import os

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.storage.roots import Roots


class MappedFile:
    """Only for a file that is not remote."""

    def __init__(self, roots: Roots, path: str, indexed_size: int) -> None:
        self._roots, self._path, self._size = roots, path, indexed_size
        self._map: tuple[os.stat_result, Array] | None = None

    def view(self) -> Array:
        """The file is opened each time, so that it is judged as for any other read."""
        with self._roots.open(self._path, self._size) as file:
            facts = os.fstat(file.fileno())
            if not (self._map and os.path.samestat(facts, self._map[0])):
                memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                self._map = facts, np.frombuffer(memory, np.uint8)
        return self._map[1]
