"""Lays one field of a batch out as a wire column. Pixels are listed here, and not copied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import DataError
from feedline._wire.finishing import FinishingStep
from feedline._wire.payload import Column, Encoding
from feedline._wire.tensors import Array, Tensor
from feedline_service.fields.kind import Kind
from feedline_service.fields.packing import PackedValues
from feedline_service.fields.padding import Padding

AS_GIVEN = (
    "to keep it as it is, declare kind: list or kind: tuple for the field, or within a nested "
    "value make each of its items an array"
)


@dataclass(frozen=True)
class Collation:
    name: str
    kind: Kind | None
    """As the plan declares it."""
    stacks: bool
    paddings: Mapping[str, Padding]
    finish: Sequence[FinishingStep]
    name_of: Callable[[int], str]
    """Gives the name of the sample in a row."""

    @property
    def padding(self) -> Padding | None:
        return self.paddings.get(self.name)

    def of_member(self, key: str | int) -> "Collation":
        """A member that was not known beforehand is padded as its field is."""
        name = f"{self.name}.{key}"
        inherited = {name: self.padding} if self.padding else {}
        return replace(self, name=name, kind=None, paddings={**inherited, **self.paddings})

    def column(self, parts: Sequence[PackedValues]) -> Column:
        for kind in dict.fromkeys(part.kind for part in parts):
            parts = kind.admit(parts, self)
        model = next((part for part in parts if not part.is_blank), parts[0])
        parts = [model.kind.like(part, model) if part.is_blank else part for part in parts]
        row = len(parts[0].shapes)
        for part in parts[1:]:
            if part.form != (form := parts[0].form):
                raise DataError(
                    f"the field {self.name!r} is {form} in {self.name_of(0)} but {part.form} in "
                    f"{self.name_of(row)}; {advice(parts[0].kind, part.kind)}"
                )
            row += len(part.shapes)
        return model.kind.collate(parts, self)

    def fitted(self, column: Column) -> Column:
        """Has a ragged column stacked or padded, unless the batch is a list."""
        shapes, padding = column.shapes, self.padding
        if not self.stacks or shapes is None:
            return column
        shape = padding.shape(shapes.max(axis=0).tolist()) if padding else shapes[0].tolist()
        if column.lengths is None and _all_are(shapes, shape):
            dense = Tensor((len(shapes), *shape), column.values.pieces)
            return Column("dense", dense, shapes if padding else None, finish=column.finish)
        for row in np.flatnonzero((shapes > shape if padding else shapes != shape).any(axis=1)):
            raise self._misfit(shape, f"{shapes[row].tolist()} in {self.name_of(int(row))}")
        pad = {"op": "pad", "shape": shape, "fill": padding.fill if padding else 0}
        return replace(column, finish=[*column.finish, pad])

    def _misfit(self, wanted: list[int], found: str) -> DataError:
        if self.padding:
            return DataError(
                f"cannot pad the field {self.name!r} to {wanted}: it has shape {found}; "
                "raise pad_to, or cut the field with pad_end"
            )
        return DataError(
            f"cannot stack the field {self.name!r}: it has shape {wanted} in {self.name_of(0)} but "
            f"{found}; resize or crop to one size, or set the batch's collate to pad or list"
        )


def _all_are(shapes: Array, shape: list[int]) -> bool:
    """Bytes compare several times quicker than small arrays do."""
    return shapes.tobytes() == np.array(shape, shapes.dtype).tobytes() * len(shapes)


def advice(*kinds: Kind | None) -> str:
    """For a field whose values differ in form."""
    names = set(map(str, kinds))
    if len(names) > 1 and names & {"list", "tuple"}:
        return AS_GIVEN
    if names & {"dict", "tuple"}:
        return "give it the same members"
    return "declare its dtype and shape" + ", or add a cast" * (names == {"array"})


def joined(
    encoding: Encoding, parts: Sequence[PackedValues], finish: Sequence[FinishingStep] = ()
) -> Column:
    values = Tensor.flat([part.values for part in parts])
    shapes = np.concatenate([part.shapes for part in parts])
    lengths = [part.lengths for part in parts if part.lengths is not None]
    return Column(encoding, values, shapes, np.concatenate(lengths) if lengths else None, finish)
