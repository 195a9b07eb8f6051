"""Rewrites that make a task's samples all at once. Singly, small ones cost mostly Python's time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.outbox import outbox
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.picks import Picks
from feedline_service.core.rng import Rng, Rngs
from feedline_service.execution.outcomes import Rows
from feedline_service.execution.program import Program, Read, Start
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.packing import PackedValues
from feedline_service.media.images.grid import CAN_GATHER, Grid
from feedline_service.transforms.image_steps import Move, Moves
from feedline_service.transforms.planner import Plan
from feedline_service.transforms.steps import (
    AsImage,
    Drop,
    OnField,
    Postponing,
    Rearrange,
    Step,
    Transpose,
    run_steps,
)

REWRITE = "The samples of a task are read and transformed together, as one array."
_SMALL_VALUES = 1 << 15
_ON_GRIDS = Moves.PAD | Moves.CROP | Moves.FLIP


class ReadStack(Read):
    """The unit is the whole task, and each field is an array of rows, or a list of names."""

    def units(self, picks: Picks) -> list[Picks]:
        return [picks]

    def rng(self, unit: Picks) -> Rngs:
        return Rngs(*unit)

    def start(self, unit: Picks, rng: Any) -> Start:
        stack, fields = self.reader.read_stack(unit.ids), self.reader.index.summary.fields
        widened = {name: np.asarray(stack[name], f.dtype) for name, f in fields.items() if f.dtype}
        return Start(stack | widened)

    def pack(self, made: Sequence[tuple[Picks, Sample]], plan: Plan) -> Iterator[Rows]:
        for unit, stack in made:
            fields = {name: _packed(stack[name], field) for name, field in plan.fields.items()}
            yield Rows(list(unit.ids), fields)


class SliceIndex(ReadStack):
    """Takes rows that lie ready in an index or a file, in the narrow types that they have."""

    def start(self, unit: Picks, rng: Any) -> Start:
        return Start(self.reader.read_stack(unit.ids))


@dataclass(frozen=True)
class MoveStack(OnField, Postponing):
    motion: Any
    """None for a change of layout, which packing carries out."""

    def run(self, sample: Sample, rng: Rng) -> None:
        if not isinstance(stack := sample[self.field], Grid):
            sample[self.field] = stack = Grid(_channels_last(stack, self.before[self.field]))
        if self.motion:
            self.motion(self.origin.op, stack, rng)


def stacked(program: Program) -> Program:
    reader, plan = program.read.reader, program.plan
    fields = reader.index.summary.fields
    stages = [fields, plan.fields, *(step.before for step in program.steps)]
    if not (reader.reads_stacks and all(_is_small(f) for stage in stages for f in stage.values())):
        return program
    can_move = CAN_GATHER and all(
        f.dtype == "uint8" for f in fields.values() if len(f.shape or ()) > 1
    )
    steps: list[Step] = []
    for step in program.steps:
        match step:
            case Rearrange():
                steps.append(step)
            case AsImage() | Transpose() if can_move:
                steps.append(step.recast(MoveStack, motion=None))
            case Move(moves=moves) if can_move and not step.annotations and moves in _ON_GRIDS:
                steps.append(step.recast(MoveStack))
            case _:
                return program
    if not _takes_them(program.steps, fields):
        return program
    return Program(ReadStack(reader), steps, replace(plan, rewrites=[*plan.rewrites, REWRITE]))


def sliced(program: Program) -> Program:
    """If steps only drop fields, rows travel as they are stored, and the client widens them."""
    reader, plan = program.read.reader, program.plan
    if any(type(step) is not Drop for step in program.steps) or not (narrow := reader.slice_types):
        return program
    finish, declared = dict(plan.finish), reader.index.summary.fields
    for name, dtype in narrow.items():
        steps = finish.get(name, ())
        if (
            name in plan.fields
            and dtype != declared[name].dtype
            and not (steps and steps[0]["op"] == "cast")
        ):
            finish[name] = [{"op": "cast", "dtype": declared[name].dtype}, *steps]
    return Program(SliceIndex(reader), (), replace(plan, finish=finish))


def _is_small(field: Field) -> bool:
    is_array = field.kind in (ARRAY, IMAGE) and field.shape is not None
    size = math.prod(n or 0 for n in field.shape or ())
    return (is_array or field.kind is TEXT) and 0 < size <= _SMALL_VALUES


def _takes_them(steps: Sequence[Step], fields: Fields) -> bool:
    """A grid checks nothing. All samples have one shape, so steps that take one take them all."""
    sample = {
        name: np.zeros([n or 0 for n in f.shape or ()], f.dtype) for name, f in fields.items()
    }
    try:
        run_steps(steps, sample, Rng(0, 0, 0, 0))
    except (BadSampleError, SpecError):
        return False
    return True


def _channels_last(images: Array, field: Field) -> Array:
    if images.ndim == 3:
        return images[..., None]
    return images.transpose(0, 2, 3, 1) if field.layout == "chw" else images


def _packed(stack: Grid | Array | list[str], field: Field) -> PackedValues:
    if isinstance(stack, list):
        return PackedValues.of(stack)
    values: Array
    if isinstance(stack, Grid):
        count, height, width, channels = stack.shape
        sides = (channels, height, width) if field.layout == "chw" else (height, width, channels)
        values = outbox.empty(math.prod(stack.shape), np.uint8).reshape(count, *sides)
        stack.into(_channels_last(values, field))
    else:
        values = outbox.empty(stack.size, stack.dtype).reshape(stack.shape)
        values[...] = stack
    shapes = np.array([values.shape[1:]], np.int64).repeat(len(values), axis=0)
    return PackedValues(ARRAY, values.reshape(-1), shapes)
