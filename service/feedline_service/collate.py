"""Lays a batch's rows out as wire columns. Pixels are listed here, and not copied."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from feedline._errors import DataError
from feedline._wire.finishing import finish_column
from feedline._wire.payload import Column, unpack
from feedline._wire.steps import Address
from feedline._wire.tensors import Tensor
from feedline_service.hosted import Hosted
from feedline_service.rows import Rows


def collate(hosted: Hosted, rows: Sequence[Rows], address: Address) -> dict[str, Column]:
    return {name: _column(hosted, rows, name) for name in hosted.plan.fields}


def _column(hosted: Hosted, rows: Sequence[Rows], name: str) -> Column:
    parts = [run.fields[name] for run in rows]
    ids = [sample_id for run in rows for sample_id in run.ids]
    for run, part in zip(rows, parts, strict=True):
        if part.form != parts[0].form:
            raise DataError(
                f"the field {name!r} is {parts[0].form} in {hosted.name_of(ids[0])} but "
                f"{part.form} in {hosted.name_of(run.ids[0])}; declare its dtype and shape"
            )
    values, shapes = (
        Tensor.flat([part.values for part in parts]),
        np.concatenate([part.shapes for part in parts]),
    )
    if lengths := [part.lengths for part in parts if part.lengths is not None]:
        # An empty list does not show whether it is of text, so the declared kind goes first.
        is_text = hosted.plan.fields[name].kind != "bytes" and all(part.is_text for part in parts)
        return Column("text" if is_text else "bytes", values, shapes, np.concatenate(lengths))

    finish, padding = hosted.plan.finish.get(name, ()), hosted.paddings.get(name)
    if hosted.spec.batch.collate == "list":
        return Column("ragged", values, shapes, finish=finish)
    shape = padding.shape(shapes.max(axis=0).tolist()) if padding else shapes[0].tolist()
    if (shapes == shape).all():
        dense = Tensor((len(shapes), *shape), values.pieces)
        return Column("dense", dense, shapes if padding else None, finish=finish)
    odd = np.flatnonzero((shapes > shape if padding else shapes != shape).any(axis=1))
    if padding and not odd.size:
        pad = {"op": "pad", "shape": shape, "fill": padding.fill}
        return Column("ragged", values, shapes, finish=[*finish, pad])
    found = f"{shapes[odd[0]].tolist()} in {hosted.name_of(ids[odd[0]])}"
    if padding:
        raise DataError(
            f"cannot pad the field {name!r} to {shape}: it has shape {found}; "
            "raise pad_to, or cut the field with pad_end"
        )
    raise DataError(
        f"cannot stack the field {name!r}: it has shape {shape} in {hosted.name_of(ids[0])} but "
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
        return replace(column, values=Tensor.flat(done), finish=rest)
    return replace(column, encoding="dense", values=Tensor.of(done), finish=rest)
