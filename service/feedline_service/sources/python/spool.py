"""Samples that can be made only once, kept in the index for good."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.payload import unpack
from feedline_service.core.digests import digest
from feedline_service.fields.collation import advice
from feedline_service.fields.entries import read_entry, write_entry
from feedline_service.fields.field import Field, Sample, common_shape
from feedline_service.fields.kind import kind_of
from feedline_service.fields.kinds.strings import TEXT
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
            field = found.setdefault(name, None)
            if is_blank(value):
                with_blanks.add(name)
            else:
                found[name] = _widened(field or field_of(value), field_of(value), name, count - 1)
            for part, data in zip(_PARTS, _parts_of(value), strict=True):
                scan.index.extend_blobs(f"{part}{column}", [data])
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
    types = [[name, field.type_name] for name, field in fields.items()]
    return Summary(count, fields, digest([types, scan.index.digest_of(*parts)]))


def _parts_of(value: Any) -> list[bytes]:
    """The first version of the index has values as they are packed, and later ones as stored."""
    if is_blank(value):
        return [b""] * len(_PARTS)
    if kind_of(value).index_version > 1:
        return [write_entry({"": value}), b"", b""]
    packed = PackedValues.of([value])
    arrays = packed.values, packed.shapes, packed.lengths
    return [b"" if array is None else array.tobytes() for array in arrays]


def _widened(field: Field, found: Field, name: str, number: int) -> Field:
    shape = common_shape(field.shape, found.shape)
    if shape is None or (field.kind, field.dtype) != (found.kind, found.dtype):
        before, now = (
            f"{each.type_name} with {len(each.shape or ())} axes" for each in (field, found)
        )
        raise SpecError(
            f"the field {name!r} is {now} in item {number}, but was {before}; "
            + advice(field.kind, found.kind)
        )
    return replace(field, shape=shape)


def read_spooled(index: Index, sample_id: int) -> Sample:
    sample = {}
    for column, (name, field) in enumerate(index.summary.fields.items()):
        values, shape, lengths = (index.blob(f"{part}{column}", sample_id) for part in _PARTS)
        shapes = np.frombuffer(shape, np.int64)[np.newaxis]
        if values and field.kind and field.kind.index_version > 1:
            sample[name] = read_entry(memoryview(values))[""]
        elif field.shape and not shape:
            sample[name] = blank_of(field)
        elif field.is_strings:
            strings = np.frombuffer(values, np.uint8)
            (sample[name],) = unpack(
                "text" if field.kind is TEXT else "bytes",
                strings,
                shapes,
                np.frombuffer(lengths, np.int64),
            )
        else:
            sample[name] = np.frombuffer(values, field.dtype).reshape(shapes[0])
    return sample
