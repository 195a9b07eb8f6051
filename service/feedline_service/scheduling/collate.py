"""Turns a batch's rows into wire columns, and finishes those that the client cannot."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from feedline._wire.address import Address
from feedline._wire.finishing import finish_column
from feedline._wire.payload import Column, unpack
from feedline._wire.tensors import Array, Tensor
from feedline_service.execution.outcomes import Rows
from feedline_service.fields.collation import Collation
from feedline_service.scheduling.hosted import Hosted


def collate(
    hosted: Hosted, rows: Sequence[Rows], address: Address, name_of: Callable[[int], str]
) -> dict[str, Column]:
    ids, plan = [sample_id for run in rows for sample_id in run.ids], hosted.plan

    def draws(drawn: str) -> Array:
        return np.concatenate([run.fields[drawn].values for run in rows]).reshape(len(ids), -1)

    stacks, columns = hosted.spec.batch.collate != "list", {}
    for name, field in plan.fields.items():
        paddings, finish = hosted.paddings, plan.finish_for(name, draws)
        how = Collation(name, field.kind, stacks, paddings, finish, lambda row: name_of(ids[row]))
        columns[name] = how.column([run.fields[name] for run in rows])
    if hosted.mixup:
        valid = np.repeat([run.valid for run in rows], [len(run.ids) for run in rows])
        columns |= hosted.mixup.mix(columns, valid, address)
    return columns


def steps_beyond(column: Column, accepted: Collection[str]) -> int:
    """How many finishing steps the server must do, for the client to be able to do the rest."""
    unknown = (count for count, step in enumerate(column.finish, 1) if step["op"] not in accepted)
    return max(unknown, default=0)


def finish_on_server(column: Column, accepted: Collection[str]) -> Column:
    if not (count := steps_beyond(column, accepted)):
        members = {key: finish_on_server(each, accepted) for key, each in column.members.items()}
        return replace(column, members=members)
    values = np.concatenate(column.values.pieces).reshape(column.values.shape)
    samples = unpack(column.encoding, values, column.shapes, column.lengths)
    done, rest = finish_column(samples, column.finish[:count]), column.finish[count:]
    if isinstance(done, list):
        return Column("ragged", Tensor.flat(done), column.shapes, finish=rest)
    return Column("dense", Tensor.of(done), column.shapes, finish=rest)
