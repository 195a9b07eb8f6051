"""Measures each sample's aspect or length, for `group_by`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.media.images.decode import open_image
from feedline_service.order.grouping import Groups
from feedline_service.sources.field_values import read_value
from feedline_service.sources.reader import Reader

_BUCKETS_PER_DOUBLING = 8


def write_groups(reader: Reader[Any], by: str, folder: Path, report: Callable[[int], None]) -> None:
    measures = reader.indexed_measures(by)
    if measures is None:
        measures = _measure_each(reader, by, report)
    measures = measures[: len(reader)]
    # In float64 no whole number but a power of two is near a boundary, and those are exact.
    buckets = (
        measures < 1
        if by == "aspect"
        else (np.log2(measures + 1.0) * _BUCKETS_PER_DOUBLING).astype(int)
    )
    Groups.store(buckets, folder)


def _measure_each(reader: Reader[Any], by: str, report: Callable[[int], None]) -> Array:
    """For sources whose index does not tell: width over height, or the length of the first axis."""
    fields = reader.index.summary.fields
    names = [name for name, field in fields.items() if _has(by, field)]
    if not names:
        raise SpecError(f"batch.group_by: none of the source's fields has a varying {by}")
    name = "image" if "image" in names else names[0]
    measures = np.ones(len(reader))
    for sample_id in range(len(reader)):
        report(sample_id)
        if (value := read_value(reader, name, sample_id)) is None:
            continue
        with contextlib.suppress(BadSampleError):
            measures[sample_id] = (
                len(value) if by == "length" else _aspect(value, fields[name], reader)
            )
    return measures


def _has(by: str, field: Field) -> bool:
    shape = field.shape or ()
    if by == "length":
        return field.kind is TEXT or shape[:1] == (None,)
    return field.kind is BYTES or len(shape) in (2, 3) or (field.dtype, shape) == ("uint8", (None,))


def _aspect(value: Any, field: Field, reader: Reader[Any]) -> float:
    if len(field.shape or ()) < 2:
        value = open_image(bytes(value), "gray", reader.site.limits, upright=True)
    height, width = value.shape[-2:] if field.layout == "chw" else value.shape[:2]
    return float(width / max(height, 1))
