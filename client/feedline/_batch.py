"""What a loader hands to its caller."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline._errors import FeedlineError
from feedline._service import import_service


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
    shapes: dict[str, Any]
    """For fields that are padded or listed, each sample's true shape. They nest as fields do."""
    _description: Mapping[str, Any]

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
            {name: sample_of(self[name], self.shapes.get(name), row) for name in self}
            for row, valid in enumerate(self.valid.tolist())
            if valid or not valid_only
        ]

    def __getstate__(self) -> dict[str, Any]:
        """The description is the loader's, and may be far larger than the batch."""
        return {name: value for name, value in vars(self).items() if name != "_description"}

    def _repr_png_(self) -> bytes | None:
        """A contact sheet for notebooks. None has them show the plain repr."""
        sheet: bytes | None = self._drawn("draw")
        return sheet

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        """That sheet, and players for any clips or sounds, from one look at the batch."""
        return self._drawn("bundle") or {}

    def _drawn(self, how: str) -> Any:
        if not hasattr(self, "step"):  # It was rebuilt from its fields.
            return None
        try:
            notebooks = import_service("inspecting.notebooks")
        except FeedlineError:
            return None
        return getattr(notebooks, how)(self, getattr(self, "_description", {}))


def sample_of(field: Any, shapes: Any, row: int) -> Any:
    if isinstance(field, dict):
        return {key: sample_of(field[key], shapes and shapes[key], row) for key in field}
    if isinstance(field, tuple):
        return tuple(sample_of(each, shapes and shapes[n], row) for n, each in enumerate(field))
    if isinstance(sample := field[row], str | bytes | list | dict | tuple | None) or shapes is None:
        return sample
    return sample[tuple(map(slice, shapes[row].tolist()))]
