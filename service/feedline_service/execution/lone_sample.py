"""A chain on one sample from outside the source: `feedline.apply` and the `apply` route."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._errors import DataError, SpecError, UsageError
from feedline._wire.finishing import finish_column
from feedline._wire.payload import LENGTHS, member_name
from feedline._wire.tensors import Array, Tensor, write_tensors
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.stretches import Stretches
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.packing import PackedValues
from feedline_service.media.images.decode import open_image
from feedline_service.transforms.planner import Plan
from feedline_service.transforms.steps import run_steps


def run_plan(plan: Plan, sample: Sample, seed: int) -> Sample:
    """Steps that touch only fields which the sample lacks, such as a label's, are left out."""
    rng = Rng(seed, 0, 0, 0)
    try:
        for step in plan.steps:
            lacking = (step.needs & step.before.keys()) - sample.keys()
            if not lacking:
                run_steps([step], sample, rng)
            elif step.needs & step.touches & sample.keys():
                label, name = step.origin.label, min(lacking)
                raise SpecError(f"{label} needs the field {name!r}, which this sample lacks")
    except BadSampleError as error:
        raise DataError(f"the sample failed in {error.op}: {error}") from None
    except OSError as error:
        raise DataError(f"the sample failed: {error}") from None
    return {name: finished(sample, plan, name) for name in plan.fields if name in sample}


def finished(sample: Sample, plan: Plan, name: str) -> Any:
    if not isinstance(value := sample[name], np.ndarray):
        return value
    steps = plan.finish_for(name, lambda drawn: sample[drawn][np.newaxis])
    return finish_column(np.array(value, order="C")[np.newaxis], steps)[0, ...]


def _is_file_or_text(field: Field) -> bool:
    if field.is_strings or isinstance(field.kind, Stretches):
        return field.shape == ()
    return (field.dtype, field.shape) == ("uint8", (None,))


def apply_to_body(plan: Plan, fields: Fields, body: bytes, seed: int, limits: Limits) -> Array:
    """The body stands for the first stored file or text that the chain works on."""
    names = [name for name, field in fields.items() if _is_file_or_text(field)]
    used = [name for step in plan.steps if step.needs for name in names if name in step.touches]
    if not names:
        raise UsageError("this pipeline's samples are arrays, not bytes; use feedline.apply")
    name = (used or names)[0]
    sample: Sample = {name: body}
    try:
        if fields[name].kind is TEXT:
            sample[name] = body.decode("utf-8-sig").rstrip("\r\n")
        elif fields[name].dtype:
            sample[name] = np.frombuffer(body, fields[name].dtype)
    except ValueError as error:
        raise DataError(f"the body cannot stand for the field {name!r}: {error}") from None
    if "original_size" in fields:
        with contextlib.suppress(BadSampleError):  # Decoding will say what is wrong.
            shape = open_image(body, "gray", limits, upright=True).shape
            sample["original_size"] = np.array(shape[:2], np.int64)
    results = run_plan(plan, sample, seed).items()
    tensors = dict(tensor for name, result in results for tensor in _tensors(name, result))
    return np.frombuffer(b"".join(write_tensors(tensors, {})), np.uint8)


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, np.ndarray):
        yield name, Tensor.of(value)
    elif isinstance(value, dict | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors(member_name(name, key), member)
    elif (packed := PackedValues.of([value])).lengths is None:
        yield name, Tensor.of(packed.values.reshape(packed.shapes[0]))
    else:
        yield from ((LENGTHS + name, Tensor.of(packed.lengths)), (name, Tensor.of(packed.values)))
