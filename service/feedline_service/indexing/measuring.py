"""Measures each sample's aspect or length, for `group_by`."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.built_in import classes_within
from feedline._specs.explain import misplaced, suggest
from feedline._specs.pipeline import PipelineSpec
from feedline._wire.tensors import Array
from feedline_service.core.extents import Extent
from feedline_service.core.failures import BadSampleError
from feedline_service.core.ledger import Ledger
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field, Fields
from feedline_service.fields.kinds.stretches import EXCERPT
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.indexing.durations import durations_after, timed_fields
from feedline_service.indexing.lengths import lengths_after
from feedline_service.media.images.decode import open_image
from feedline_service.media.video.excerpt import Excerpt
from feedline_service.media.video.learning import size_of
from feedline_service.order.grouping import Groups
from feedline_service.sources.field_values import read_value
from feedline_service.sources.reader import Reader, Scan, reopened
from feedline_service.transforms.lowered import LoweredChain

_BUCKETS_PER_DOUBLING = 8


def measures_results(spec: PipelineSpec) -> bool:
    """Whether lengths are those that the ops give. Plain `group_by` stays as releases have it."""
    batch, is_newer = spec.batch, {ops.Chat, ops.DecodeAudio} & {*classes_within(spec.transforms)}
    return batch.group_by == "length" and bool(batch._budget_key or batch.group_field or is_newer)


def review_grouping(spec: PipelineSpec, fields: Fields, ledger: Ledger) -> None:
    """Tells the ledger if the field that gives the lengths is not the first, or is in doubt."""
    names = _having("length", fields)
    if spec.batch.group_by != "length" or measures_results(spec) or len(names) < 2:
        return
    name, tokenized = _measured(spec, fields), _tokenized(spec, names)
    if name != names[0]:
        ledger.corrected("group_by measures the text that is tokenized")
    if name not in tokenized and (tokenized or fields[name].kind is TEXT):
        ledger.warn(
            f"group_by: length measures {name!r}; if another field is the one to be padded, "
            "name it in the batch's group_field"
        )


def _measured(spec: PipelineSpec, fields: Fields) -> str:
    """The first that can be measured, unless that is a text and another becomes the tokens."""
    names = _having(by := spec.batch.group_by, fields)
    if name := spec.batch.group_field:
        if name not in names:
            reason = f"the source has no field {name!r} with a varying {by}; {suggest(name, names)}"
            raise misplaced(reason, ("batch", "group_field"))
        return name
    if not names:
        raise SpecError(f"batch.group_by: none of the source's fields has a varying {by}")
    tokenized = _tokenized(spec, names)
    return tokenized[0] if tokenized and fields[names[0]].kind is TEXT else names[0]


def _having(by: str | None, fields: Fields) -> list[str]:
    names = (name for name, field in fields.items() if _has(by, field))
    return sorted(names, key=lambda name: name != "image")


def _tokenized(spec: PipelineSpec, names: list[str]) -> list[str]:
    taken = {op.field for op in spec.transforms if isinstance(op, ops.Tokenize)}
    return [name for name in names if name in taken]


def write_groups(
    reader: Reader[Any], spec: PipelineSpec, chain: LoweredChain | None, scan: Scan
) -> None:
    batch, by = spec.batch, str(spec.batch.group_by)
    if (budget := batch._budget_key) and reader.quotas:
        packing = "pack the documents and " * bool(batch.max_tokens)
        raise misplaced(
            "a mix or a balanced source has other samples in each epoch, and so would have "
            f"another number of batches; use concat, or {packing}batch by size",
            ("batch", budget),
        )
    measures: Array | None
    if chain and measures_results(spec):
        if sounds := timed_fields(batch, chain.fields):
            measures = durations_after(chain, reader, sounds, scan)
        else:
            measures = lengths_after(chain, reader, batch, scan)
    elif batch.group_field or (measures := reader.indexed_measures(by)) is None:
        fields = reader.index.summary.fields.items()
        data = {name: field for name, field in fields if name != reader.source.name_field}
        measure: Callable[[Any], float] = len
        name = _measured(spec, data)
        if by == "aspect" and _is_video(name, spec):
            site = replace(reader.site, unread=frozenset([name]))
            reader = reopened(reader, site)
            measure = partial(_video_aspect, limits=site.limits)
        elif by == "aspect":
            measure = partial(_aspect, field=data[name], limits=reader.site.limits)
        measures = _measure_each(reader, name, measure, scan.report)
    measures = measures[: len(reader)]
    if budget:
        Groups.store(measures, scan.index.folder, keeps_values=True)
        return
    # In float64 no whole number but a power of two is near a boundary, and those are exact.
    buckets = (
        measures < 1
        if by == "aspect"
        else (np.log2(measures + 1.0) * _BUCKETS_PER_DOUBLING).astype(int)
    )
    Groups.store(buckets, scan.index.folder)


def _measure_each(
    reader: Reader[Any], name: str, measure: Callable[[Any], float], report: Callable[[int], None]
) -> Array:
    """For sources whose index does not tell: width over height, or the length of the first axis."""
    measures = np.ones(len(reader))
    for sample_id in range(len(reader)):
        report(sample_id)
        if (value := read_value(reader, name, sample_id)) is None:
            continue
        with contextlib.suppress(BadSampleError):
            measures[sample_id] = measure(value)
    return measures


def _has(by: str | None, field: Field) -> bool:
    shape = field.shape or ()
    if by == "length":
        return field.kind is TEXT or shape[:1] == (None,)
    is_file = field.kind in (BYTES, EXCERPT)
    return is_file or len(shape) in (2, 3) or (field.dtype, shape) == ("uint8", (None,))


def _aspect(value: Any, field: Field, limits: Limits) -> float:
    if len(field.shape or ()) < 2:
        value = open_image(bytes(value), "gray", limits, upright=True)
    height, width = value.shape[-2:] if field.layout == "chw" else value.shape[:2]
    return float(width / max(height, 1))


def _is_video(name: str, spec: PipelineSpec) -> bool:
    used = set(classes_within(spec.transforms))
    return ops.DecodeVideo in used and (name == "video" or ops.Decode not in used)


def _video_aspect(value: Any, limits: Limits) -> float:
    file = value.file if isinstance(value, Excerpt) else value
    height, width = size_of(file if isinstance(file, Extent) else bytes(file), limits)
    return width / height
