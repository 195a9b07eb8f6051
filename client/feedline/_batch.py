"""What a loader hands to its caller."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SkippedSample:
    """A bad sample that `on_error: skip` left out."""

    id: int
    name: str
    op: str
    reason: str


class Batch(dict[str, Any]):
    """A dict of the data fields alone. The facts about the batch are attributes."""

    ids: NDArray[np.int64]
    """Each sample's index in the source."""
    valid: NDArray[np.bool_]
    """False where the sample is a filler."""
    skipped: list[SkippedSample]
    epoch: int
    step: int
    shapes: dict[str, NDArray[np.int64]]
    """For fields that are padded or listed, each sample's true shape."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.shapes = {}

    if not TYPE_CHECKING:  # Or type checkers would accept any attribute.

        def __getattr__(self, name):
            if name not in ("ids", "valid"):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            if name not in self:
                raise AttributeError(
                    f"this batch was rebuilt from its fields, and so lost {name!r}; make the "
                    f"loader with id_fields=True, and read batch[{name!r}]"
                )
            return self[name]

    def unbatch(self, valid_only: bool = False) -> list[dict[str, Any]]:
        """The samples one by one, cut back to their true shapes."""
        return [
            {name: self._sample_of(name, row) for name in self}
            for row, valid in enumerate(self.valid.tolist())
            if valid or not valid_only
        ]

    def _sample_of(self, name: str, row: int) -> Any:
        sample = self[name][row]
        if isinstance(sample, str | bytes | list) or name not in self.shapes:
            return sample
        return sample[tuple(map(slice, self.shapes[name][row].tolist()))]
