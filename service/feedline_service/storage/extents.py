"""Where a sample's file can lie unread: in a user's file, an index, or part of either."""

from abc import abstractmethod
from collections.abc import Hashable

from xxhash import xxh3_128_digest

from feedline_service.core.extents import Extent
from feedline_service.storage.index import Index
from feedline_service.storage.roots import Roots


class StoredExtent(Extent):
    @property
    @abstractmethod
    def place(self) -> Hashable:
        """Equal for two that are the same bytes of the same file. It asks the storage nothing."""

    @abstractmethod
    def stamp(self) -> int | None:
        """As `Roots.stamp`."""

    def identity(self) -> bytes | None:
        stamp = self.stamp()
        return None if stamp is None else xxh3_128_digest(ascii((self.place, stamp)).encode())


class WholeFile(StoredExtent):
    def __init__(self, roots: Roots, path: str, size: int) -> None:
        """`path` has been located, and `size` is the one that was indexed."""
        self.roots, self.path, self.size = roots, path, size

    def __len__(self) -> int:
        return self.size

    def read(self, offset: int, length: int) -> bytes:
        return self.roots.read(
            self.path, self.size, offset, None if length == self.size else length
        )

    @property
    def place(self) -> Hashable:
        return self.path

    def stamp(self) -> int | None:
        return self.roots.stamp(self.path)


class IndexArray(StoredExtent):
    """Bytes that a scan has copied, and that the summary's `content` stands for."""

    def __init__(self, index: Index, name: str) -> None:
        self._index, self._name = index, name

    def __len__(self) -> int:
        return len(self._index[self._name])

    def read(self, offset: int, length: int) -> bytes:
        return self._index[self._name][offset : offset + length].tobytes()

    @property
    def place(self) -> Hashable:
        return self._index.summary.content, self._name

    def stamp(self) -> int:
        return 0

    def blob(self, row: int) -> "Part":
        """What `Index.blob` would read."""
        ends = self._index[f"{self._name}.ends"]
        start = ends.item(row - 1) if row else 0
        return Part(self, start, ends.item(row) - start)


class Part(StoredExtent):
    def __init__(self, whole: StoredExtent, start: int, size: int) -> None:
        self._whole, self._start, self._size = whole, start, size

    def __len__(self) -> int:
        return self._size

    def read(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= offset + length <= self._size:  # They would be a neighbour's.
            raise ValueError(f"{length} bytes at {offset} are not within {self._size}")
        return self._whole.read(self._start + offset, length)

    @property
    def place(self) -> Hashable:
        return self._whole.place, self._start, self._size

    def stamp(self) -> int | None:
        return self._whole.stamp()
