"""How many bytes samples and batches take, before and after they are finished."""

import math
from collections.abc import Iterable

import numpy as np

from feedline._wire.payload import Column
from feedline_service.execution.outcomes import Outcome, Rows
from feedline_service.fields.field import Fields


def packed_bytes(outcomes: Iterable[Outcome]) -> int:
    runs = (outcome for outcome in outcomes if isinstance(outcome, Rows))
    return sum(packed.nbytes for run in runs for packed in run.fields.values())


def largest_sample(run: Rows) -> tuple[int, int]:
    """Its bytes and its id."""
    sizes = sum((each.sizes() for each in run.fields.values()), np.zeros(len(run.ids), np.int64))
    return int(sizes.max()), run.ids[int(sizes.argmax())]


def least_finished_bytes(fields: Fields) -> int:
    """Of one sample, from what is known before any is read."""
    return sum(
        math.prod(length or 0 for length in field.shape) * value_bytes(field.dtype)
        for field in fields.values()
        if field.shape is not None
    )


def finished_bytes(column: Column, dtype: str | None) -> int:
    """Once it is expanded, padded, and widened to `dtype`."""
    count, width = math.prod(column.values.shape), column.values.pieces[0].itemsize
    for step in column.finish:
        width = max(width, value_bytes(dtype))
        if step["op"] == "one_hot":
            count *= step["classes"]
        elif step["op"] == "expand_masks" and column.shapes is not None:
            count = int(column.shapes.prod(axis=1).sum())
        elif step["op"] == "pad" and column.shapes is not None:
            count = len(column.shapes) * math.prod(step["shape"])
    return count * width + sum(finished_bytes(each, None) for each in column.members.values())


def value_bytes(dtype: str | None) -> int:
    return np.dtype(dtype or "uint8").itemsize
