"""How many bytes samples and batches take, before and after they are finished."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from feedline._wire.payload import Column
from feedline_service.fields import Fields
from feedline_service.rows import Rows
from feedline_service.runner import Outcome


def packed_bytes(outcomes: Iterable[Outcome]) -> int:
    runs = (outcome for outcome in outcomes if isinstance(outcome, Rows))
    return sum(packed.values.nbytes for run in runs for packed in run.fields.values())


def largest_sample(run: Rows) -> tuple[int, int]:
    """Its bytes and its id."""
    return max(
        (sum(field.part(row, row + 1).values.nbytes for field in run.fields.values()), sample_id)
        for row, sample_id in enumerate(run.ids)
    )


def least_finished_bytes(fields: Fields) -> int:
    """Of one sample, from what is known before any is read."""
    return sum(
        math.prod(length or 0 for length in field.shape) * value_bytes(field.dtype)
        for field in fields.values()
        if field.shape is not None
    )


def finished_bytes(columns: Mapping[str, Column], fields: Fields) -> dict[str, int]:
    """Of each column, once it is widened and padded."""
    sizes = {}
    for name, column in columns.items():
        count, width = math.prod(column.values.shape), column.values.pieces[0].itemsize
        if column.finish:
            width = max(width, value_bytes(fields[name].dtype))
            if column.finish[-1]["op"] == "pad" and column.shapes is not None:
                count = len(column.shapes) * math.prod(column.finish[-1]["shape"])
        sizes[name] = count * width
    return sizes


def value_bytes(dtype: str | None) -> int:
    return np.dtype(dtype or "uint8").itemsize
