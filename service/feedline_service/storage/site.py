"""What the operator allows."""

from dataclasses import dataclass, field

from feedline_service.core.edition import Edition
from feedline_service.core.limits import Limits
from feedline_service.storage.finding import locate
from feedline_service.storage.roots import Roots, reading


@dataclass(frozen=True)
class Site:
    roots: Roots
    limits: Limits
    edition: Edition = field(default_factory=Edition)
    unread: frozenset[str] = frozenset()
    """The fields whose files a reader should leave where they are, and give as `Extent`s."""

    def read_file(self, path: str) -> bytes:
        """A whole file that a spec names."""
        with reading(path):
            try:
                return self.roots.read(self.roots.locate(path))
            except FileNotFoundError:
                locate(path, self.roots)  # For its better message.
                raise
