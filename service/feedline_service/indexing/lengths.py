"""Measures each sample's length as the ops that draw nothing leave it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.batch import BatchSpec
from feedline._specs.explain import misplaced, suggest
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.sources.jobs import Run, SampleJob, measured_by
from feedline_service.sources.reader import Reader, Scan
from feedline_service.transforms.lowered import LoweredChain
from feedline_service.transforms.steps import Step

_BAD = -1
_PLACE = ("batch", "group_field")


def measured_fields(batch: BatchSpec, fields: Fields) -> list[str]:
    """Of those that come out. A preference pair has two, of which the longer counts."""
    varying = [name for name, field in fields.items() if _varies(field, batch)]
    if name := batch.group_field:
        if name not in varying:
            reason = f"the pipeline gives no field {name!r} whose length varies"
            raise misplaced(f"{reason}; {suggest(name, varying)}", _PLACE)
        return [name]
    if not varying:
        reason = "the pipeline gives no field whose length varies"
        raise misplaced(reason + "; tokenize the text first" * bool(batch.max_tokens), _PLACE[:1])
    tokens = [name for name in varying if name.endswith("input_ids")]
    if not tokens and "text" not in varying and len(varying) > 1:
        raise misplaced(f"name the field to measure, among {', '.join(varying)}", _PLACE)
    return tokens or ["text" if "text" in varying else varying[0]]


def _varies(field: Field, batch: BatchSpec) -> bool:
    is_letters = field.kind is TEXT and not batch.max_tokens
    return is_letters or field.shape is None or field.shape[:1] == (None,)


def lengths_after(chain: LoweredChain, reader: Reader[Any], batch: BatchSpec, scan: Scan) -> Array:
    names = measured_fields(batch, chain.fields)
    chosen = _steps_for(names, chain.plan.steps, batch)
    is_only = [name for name, field in chain.given.items() if _varies(field, batch)] == names
    if not chosen and is_only and (known := reader.indexed_measures("length")) is not None:
        return known[: len(reader)]
    source, folder = reader.source._for_reading(), scan.index.folder
    job = _Measuring(source, folder, scan.site, replace(chain, chosen=chosen), names)
    lengths = measured_by(job, Run(range(len(reader))), scan, np.int64)
    return filled_in(lengths, lengths == _BAD)


def filled_in(lengths: Array, is_bad: Array) -> Array:
    """A bad sample fails, or is skipped, in its turn. Taken as empty, all would share a batch."""
    lengths[is_bad] = np.resize(lengths[~is_bad], int(is_bad.sum()))
    return lengths


def steps_bearing_on(names: list[str], steps: Sequence[Step]) -> list[int]:
    """Their places."""
    needed, places = set(names), list[int]()
    for place, step in reversed(list(enumerate(steps))):
        if step.touches & needed:
            needed |= step.touches
            places.insert(0, place)
    return places


def unmeasurable(name: str, drawing: Step) -> SpecError:
    return misplaced(
        f"{name!r} cannot be measured, since it comes only after {drawing.origin.label}, which may "
        "draw; declare that deterministic, or move it",
        _PLACE[:1],
    )


def _steps_for(names: list[str], steps: Sequence[Step], batch: BatchSpec) -> list[int]:
    """The places of those that bear on the fields, up to the first that draws."""
    places = steps_bearing_on(names, steps)
    for count, place in enumerate(places):
        if (step := steps[place]).is_random:
            if not all(name in step.before and _varies(step.before[name], batch) for name in names):
                raise unmeasurable(names[0], step)
            return places[:count]
    return places


@dataclass(frozen=True)
class _Measuring(SampleJob[Array]):
    names: list[str]

    def take(self, sample: Sample) -> int:
        try:
            return max(len(sample[name]) for name in self.names)
        except TypeError:
            raise SpecError(f"batch: {self.names[0]!r} is one number, and has no length") from None

    def joined(self, taken: Sequence[Any], doubts: set[str]) -> Array:
        return np.array([_BAD if isinstance(each, BadSampleError) else each for each in taken])
