"""Lays a batch's rows out as wire columns. Pixels are listed here, and not copied."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from feedline._errors import DataError
from feedline._wire.address import Address
from feedline._wire.finishing import finish_column
from feedline._wire.payload import Column, unpack
from feedline._wire.tensors import Array, Tensor
from feedline_service.execution.outcomes import Rows
from feedline_service.scheduling.hosted import Hosted


def collate(hosted: Hosted, rows: Sequence[Rows], address: Address) -> dict[str, Column]:
    columns = {name: _column(hosted, rows, name) for name in hosted.plan.fields}
    if hosted.mixup:
        valid = np.repeat([run.valid for run in rows], [len(run.ids) for run in rows])
        columns |= hosted.mixup.mix(columns, valid, address)
    return columns


def _column(hosted: Hosted, rows: Sequence[Rows], name: str) -> Column:
    parts = [run.fields[name] for run in rows]
    model = next((part for part in parts if not part.is_blank), parts[0])
    parts = [part.like(model) if part.is_blank else part for part in parts]
    for run, part in zip(rows[1:], parts[1:], strict=True):
        if part.form != parts[0].form:
            raise DataError(
                f"the field {name!r} is {parts[0].form} in {hosted.name_of(rows[0].ids[0])} but "
                f"{part.form} in {hosted.name_of(run.ids[0])}; declare its dtype and shape"
            )
    values = Tensor.flat([part.values for part in parts])
    shapes = np.concatenate([part.shapes for part in parts])
    sizes = [part.lengths for part in parts if part.lengths is not None]
    column = Column(parts[0].encoding, values, shapes, np.concatenate(sizes) if sizes else None)
    if column.encoding in ("text", "bytes"):
        # An empty list does not show whether it is of text, so any sign of bytes decides.
        signs = {hosted.plan.fields[name].kind, *(part.encoding for part in parts)}
        return replace(column, encoding="bytes" if "bytes" in signs else "text")

    def draws(drawn: str) -> Array:
        return np.concatenate([run.fields[drawn].values for run in rows]).reshape(len(shapes), -1)

    is_masks, padding = column.encoding == "masks", hosted.paddings.get(name)
    finish = [*[{"op": "expand_masks"}] * is_masks, *hosted.plan.finish_for(name, draws)]
    if hosted.spec.batch.collate == "list":
        return replace(column, finish=finish)
    shape = padding.shape(shapes.max(axis=0).tolist()) if padding else shapes[0].tolist()
    if not is_masks and shapes.tolist() == [shape] * len(shapes):
        dense = Tensor((len(shapes), *shape), values.pieces)
        return Column("dense", dense, shapes if padding else None, finish=finish)
    if (odd := np.flatnonzero((shapes > shape if padding else shapes != shape).any(axis=1))).size:
        raise _misfit(hosted, rows, name, shape, shapes[odd[0]].tolist(), odd[0])
    pad = {"op": "pad", "shape": shape, "fill": padding.fill if padding else 0}
    return replace(column, finish=[*finish, pad])


def _misfit(
    hosted: Hosted, rows: Sequence[Rows], name: str, wanted: list[int], shape: list[int], row: int
) -> DataError:
    ids = [sample_id for run in rows for sample_id in run.ids]
    found = f"{shape} in {hosted.name_of(ids[row])}"
    if name in hosted.paddings:
        return DataError(
            f"cannot pad the field {name!r} to {wanted}: it has shape {found}; "
            "raise pad_to, or cut the field with pad_end"
        )
    return DataError(
        f"cannot stack the field {name!r}: it has shape {wanted} in {hosted.name_of(ids[0])} but "
        f"{found}; resize or crop to one size, or set the batch's collate to pad or list"
    )


def steps_beyond(column: Column, accepted: Collection[str]) -> int:
    """How many finishing steps the server must do, for the client to be able to do the rest."""
    unknown = (count for count, step in enumerate(column.finish, 1) if step["op"] not in accepted)
    return max(unknown, default=0)


def finish_on_server(column: Column, accepted: Collection[str]) -> Column:
    if not (count := steps_beyond(column, accepted)):
        return column
    values = np.concatenate(column.values.pieces).reshape(column.values.shape)
    samples = unpack(column.encoding, values, column.shapes, column.lengths)
    done, rest = finish_column(samples, column.finish[:count]), column.finish[count:]
    if isinstance(done, list):
        return Column("ragged", Tensor.flat(done), column.shapes, finish=rest)
    return Column("dense", Tensor.of(done), column.shapes, finish=rest)
