"""Samples that can be made only once, kept in the index for good."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from feedline._errors import SpecError
from feedline._wire.payload import unpack
from feedline_service.core.digests import digest
from feedline_service.fields.field import Field, Sample, common_shape
from feedline_service.fields.packing import PackedValues
from feedline_service.fields.values import blank_of, field_of, is_blank
from feedline_service.sources.reader import Scan
from feedline_service.storage.index import Index, Summary

_PARTS = ("values", "shapes", "lengths")


def spool(samples: Iterable[Sample], scan: Scan) -> Summary:
    """The fields' static shapes are exact, since every sample is seen."""
    found: dict[str, Field | None] = {}
    count, with_blanks = 0, set()
    for count, sample in enumerate(samples, 1):
        for column, (name, value) in enumerate(sample.items()):
            field, packed = found.setdefault(name, None), None
            if is_blank(value):
                with_blanks.add(name)
            else:
                found[name] = _widened(field or field_of(value), field_of(value), name, count - 1)
                packed = PackedValues.of([value])
            for part in _PARTS:
                array = getattr(packed, part, None)
                scan.index.extend_blobs(
                    f"{part}{column}", [b"" if array is None else array.tobytes()]
                )
        scan.check_spool()
        scan.report(count)
    fields = {name: field or field_of([]) for name, field in found.items()}
    for name in with_blanks:
        if not (shape := fields[name].shape):
            raise SpecError(
                f"the field {name!r} is an empty list in some items, and one value in others"
            )
        fields[name] = replace(fields[name], shape=(None, *shape[1:]))
    parts = [f"{part}{column}" for column in range(len(fields)) for part in _PARTS]
    types = [[name, field.dtype or field.kind] for name, field in fields.items()]
    return Summary(count, fields, digest([types, scan.index.digest_of(*parts)]))


def _widened(field: Field, found: Field, name: str, number: int) -> Field:
    shape = common_shape(field.shape, found.shape)
    if shape is None or (field.kind, field.dtype) != (found.kind, found.dtype):
        before, now = (
            f"{each.dtype or each.kind} with {len(each.shape or ())} axes"
            for each in (field, found)
        )
        raise SpecError(
            f"the field {name!r} is {now} in item {number}, but was {before}; "
            "declare its dtype and shape in fields"
        )
    return replace(field, shape=shape)


def read_spooled(index: Index, sample_id: int) -> Sample:
    sample = {}
    for column, (name, field) in enumerate(index.summary.fields.items()):
        values, shape, lengths = (index.blob(f"{part}{column}", sample_id) for part in _PARTS)
        shapes = np.frombuffer(shape, np.int64)[np.newaxis]
        if field.shape and not shape:
            sample[name] = blank_of(field)
        elif field.kind == "text" or field.kind == "bytes":
            strings = np.frombuffer(values, np.uint8)
            (sample[name],) = unpack(field.kind, strings, shapes, np.frombuffer(lengths, np.int64))
        else:
            sample[name] = np.frombuffer(values, field.dtype).reshape(shapes[0])
    return sample
