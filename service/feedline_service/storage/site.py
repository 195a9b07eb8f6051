"""What the operator allows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from feedline_service.core.edition import Edition
from feedline_service.core.extents import Extent, File
from feedline_service.core.limits import Limits
from feedline_service.storage.finding import locate
from feedline_service.storage.roots import Roots, reading

# A shorter one is read whole: in one request, while earlier samples are being decoded.
_SHORT_FILE_BYTES = 2 << 20


@dataclass(frozen=True)
class Site:
    roots: Roots
    limits: Limits
    edition: Edition = field(default_factory=Edition)
    unread: frozenset[str] = frozenset()
    """The fields whose files a reader should leave where they are, and give as `Extent`s."""
    unread_above: int = -1
    """Files of no more bytes than this are read all the same."""

    def leaving_long(self, names: Iterable[str]) -> "Site":
        return replace(self, unread=frozenset(names), unread_above=_SHORT_FILE_BYTES)

    def leaves_unread(self, name: str, size: int) -> bool:
        return name in self.unread and size > self.unread_above

    def file_for(self, name: str, stored: Extent) -> File:
        """What a reader gives for a field that holds this file."""
        return stored if self.leaves_unread(name, len(stored)) else bytes(stored)

    def read_file(self, path: str) -> bytes:
        """A whole file that a spec names."""
        with reading(path):
            try:
                return self.roots.read(self.roots.locate(path))
            except FileNotFoundError:
                locate(path, self.roots)  # For its better message.
                raise
