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
    forms = [f"{part.values.dtype} with {part.shapes.shape[1]} axes" for part in parts]
    for run, form in zip(rows, forms, strict=True):
        if form != forms[0]:
            raise DataError(
                f"the field {name!r} is {forms[0]} in {hosted.name_of(rows[0].ids[0])} "
                f"but {form} in {hosted.name_of(run.ids[0])}; make them agree"
            )
    values = Tensor.flat([part.values for part in parts])
    shapes = np.concatenate([part.shapes for part in parts])
    if lengths := [part.lengths for part in parts if part.lengths is not None]:
        is_text = hosted.plan.fields[name].kind == "text"
        return Column("text" if is_text else "bytes", values, shapes, np.concatenate(lengths))

    finish, how = hosted.plan.finish.get(name, ()), hosted.spec.batch.collate
    if how == "list":
        return Column("ragged", values, shapes, finish=finish)
    odd = np.flatnonzero((shapes != shapes[0]).any(axis=1))
    if not odd.size:
        dense = Tensor((len(shapes), *shapes[0].tolist()), values.pieces)
        return Column("dense", dense, shapes if how == "pad" else None, finish=finish)
    if how == "pad":
        pad = {"op": "pad", "shape": shapes.max(axis=0).tolist(), "fill": 0}
        return Column("ragged", values, shapes, finish=[*finish, pad])
    ids = [sample_id for run in rows for sample_id in run.ids]
    raise DataError(
        f"cannot stack the field {name!r}: it has shape {shapes[0].tolist()} in "
        f"{hosted.name_of(ids[0])} but {shapes[odd[0]].tolist()} in {hosted.name_of(ids[odd[0]])}; "
        "resize or crop to one size, or set the batch's collate to pad or list"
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
