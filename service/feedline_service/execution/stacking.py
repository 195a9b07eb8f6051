"""Makes a task's small samples all at once. One by one, they would cost mostly Python's time."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline._wire.verdict import READING
from feedline_service.core.picks import Picks
from feedline_service.core.rng import Rngs
from feedline_service.execution.costs import PACKING, Cost, Stopwatch
from feedline_service.execution.outcomes import Made, Rows
from feedline_service.fields.field import Field, Fields
from feedline_service.fields.packing import PackedValues
from feedline_service.media.images.grid import CAN_GATHER, Grid
from feedline_service.sources.reader import Reader
from feedline_service.transforms.chain import Step
from feedline_service.transforms.planner import Plan
from feedline_service.workers.outbox import outbox

REWRITE = "The samples of a task are read and transformed together, as one array."
_SMALL_VALUES = 1 << 15


def can_stack(fields: Fields, plan: Plan) -> bool:
    """`fields` are the source's."""
    stages = [fields, plan.fields, *(step.before for step in plan.steps)]
    images = (field for field in fields.values() if len(field.shape or ()) > 1)
    can_move = CAN_GATHER and all(image.dtype == "uint8" for image in images)
    return all(_is_small(field) for stage in stages for field in stage.values()) and all(
        step.rearranges or (can_move and step.move_all) for step in plan.steps
    )


def make_sliced(reader: Reader[Any], plan: Plan, picks: Picks) -> Made:
    """For a plan with no steps, on a source that has `slice_types`."""
    started = time.perf_counter()
    stack = reader.read_stack(picks.ids)
    fields = {name: PackedValues.of_stack(stack[name]) for name in plan.carried}
    seconds = time.perf_counter() - started
    return [Rows(list(picks.ids), fields)], Cost(seconds, {READING: seconds})


def make_together(reader: Reader[Any], plan: Plan, picks: Picks) -> Made:
    watch = Stopwatch()
    watch.begin_sample()
    stack = reader.read_stack(picks.ids)
    if reader.slice_types:
        fields = reader.index.summary.fields
        stack = {name: values.astype(fields[name].dtype) for name, values in stack.items()}
    watch.end_reading()
    rngs = Rngs(picks.seed, picks.epoch, picks.ids, picks.occurrences)
    rows = make_stacked(stack, plan, picks.ids, rngs)
    watch.lap(" + ".join(dict.fromkeys([*(step.op for step in plan.steps), PACKING])))
    watch.cost.work = sum(watch.cost.stages.values())
    return [rows], watch.stop()


def make_stacked(stack: dict[str, Any], plan: Plan, ids: Sequence[int], rngs: Rngs) -> Rows:
    """`stack` has an array for each field, with a row for each sample."""
    for step in plan.steps:
        if step.move_all:
            name, field = _field_of(step)
            if not isinstance(stack[name], Grid):
                stack[name] = Grid(_channels_last(stack[name], field))
            rngs.enter(step.path)
            step.move_all(stack[name], rngs)
        else:
            step.run(stack, rngs)  # type: ignore[arg-type]  # It only renames or drops fields.
    return Rows(list(ids), {name: _packed(stack[name], plan.fields[name]) for name in plan.fields})


def _is_small(field: Field) -> bool:
    return field.shape is not None and 0 < math.prod(n or 0 for n in field.shape) <= _SMALL_VALUES


def _field_of(step: Step) -> tuple[str, Field]:
    (name,) = step.touches
    return name, step.before[name]


def _channels_last(images: Array, field: Field) -> Array:
    if images.ndim == 3:
        return images[..., None]
    return images.transpose(0, 2, 3, 1) if field.layout == "chw" else images


def _packed(stack: Grid | Array, field: Field) -> PackedValues:
    values: Array
    if isinstance(stack, Grid):
        count, height, width, channels = stack.shape
        sides = (channels, height, width) if field.layout == "chw" else (height, width, channels)
        values = outbox.empty(math.prod(stack.shape), np.uint8).reshape(count, *sides)
        stack.into(_channels_last(values, field))
    else:
        values = outbox.empty(stack.size, stack.dtype).reshape(stack.shape)
        values[...] = stack
    shapes = np.full((len(values), values.ndim - 1), values.shape[1:], np.int64)
    return PackedValues("ragged", values.reshape(-1), shapes)
