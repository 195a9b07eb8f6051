"""Lays one field of a batch out as a wire column. Pixels are listed here, and not copied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import DataError
from feedline._wire.finishing import FinishingStep
from feedline._wire.payload import Column, Encoding
from feedline._wire.tensors import Tensor
from feedline_service.fields.kind import Kind
from feedline_service.fields.packing import PackedValues
from feedline_service.fields.padding import Padding

AS_A_LIST = "to keep a list of arrays as it is, declare kind: list"


@dataclass(frozen=True)
class Collation:
    name: str
    kind: Kind | None
    """As the plan declares it."""
    stacks: bool
    padding: Padding | None
    finish: Sequence[FinishingStep]
    name_of: Callable[[int], str]
    """Gives the name of the sample in a row."""

    def column(self, parts: Sequence[PackedValues]) -> Column:
        model = next((part for part in parts if not part.is_blank), parts[0])
        parts = [model.kind.like(part, model) if part.is_blank else part for part in parts]
        form, row = parts[0].form, 0
        for part in parts:
            if part.form != form:
                is_list = any(each.kind.is_listed and not each.kind.is_strings for each in parts)
                hint = AS_A_LIST if is_list else "declare its dtype and shape"
                raise DataError(
                    f"the field {self.name!r} is {form} in {self.name_of(0)} but {part.form} in "
                    f"{self.name_of(row)}; {hint}"
                )
            row += len(part.shapes)
        return model.kind.collate(parts, self)

    def fitted(self, column: Column) -> Column:
        """Has a ragged column stacked or padded, unless the batch is a list."""
        shapes, padding = column.shapes, self.padding
        if not self.stacks or shapes is None:
            return column
        shape = padding.shape(shapes.max(axis=0).tolist()) if padding else shapes[0].tolist()
        if column.lengths is None and shapes.tolist() == [shape] * len(shapes):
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


def joined(
    encoding: Encoding, parts: Sequence[PackedValues], finish: Sequence[FinishingStep] = ()
) -> Column:
    values = Tensor.flat([part.values for part in parts])
    shapes = np.concatenate([part.shapes for part in parts])
    lengths = [part.lengths for part in parts if part.lengths is not None]
    return Column(encoding, values, shapes, np.concatenate(lengths) if lengths else None, finish)
