"""What the operator allows."""

from dataclasses import dataclass

from feedline_service.core.limits import Limits
from feedline_service.storage.finding import locate
from feedline_service.storage.roots import Roots, reading


@dataclass(frozen=True)
class Site:
    roots: Roots
    limits: Limits

    def read_file(self, path: str) -> bytes:
        """A whole file that a spec names."""
        with reading(path):
            try:
                return self.roots.read(self.roots.locate(path))
            except FileNotFoundError:
                locate(path, self.roots)  # For its better message.
                raise
