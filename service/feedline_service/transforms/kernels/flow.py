"""Ops that combine other ops, or arrange a sample's fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample, common_shape
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.masks import MASKS
from feedline_service.fields.values import conform, field_of, to_value
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.steps import Drop, OnField, Rename, Step, run_steps


@kernel(ops.Compose)
def compose(op: ops.Compose, chain: Chain) -> None:
    chain.extend(op._members())


@kernel(ops.RandomApply)
def random_apply(op: ops.RandomApply, chain: Chain) -> None:
    _add_choice(chain, [op._members(), ()], (op.p, 1 - op.p))


@kernel(ops.RandomChoice)
def random_choice(op: ops.RandomChoice, chain: Chain) -> None:
    _add_choice(chain, [[member] for member in op._members()], op.p or [1] * len(op.transforms))


def _add_choice(
    chain: Chain, choices: Sequence[Sequence[ops.Op]], weights: Sequence[float]
) -> None:
    def branch_out() -> list[Chain]:
        return [chain.branch(members, position) for position, members in enumerate(choices)]

    branches, count = branch_out(), len(chain.steps)
    # An array that one branch takes as an image must be one whichever branch runs.
    for name, field in chain.fields.items():
        if field.kind is ARRAY and any(b.fields.get(name, field).kind is IMAGE for b in branches):
            chain.image(name)
        if field.kind is MASKS and any(
            b.fields.get(name, field).kind is not MASKS for b in branches
        ):
            chain.plain(name)
    if len(chain.steps) > count:
        branches, count = branch_out(), len(chain.steps)
    steps = tuple(tuple(branch.steps[count:]) for branch in branches)

    fields = branches[0].fields
    for branch in branches[1:]:
        if odd := fields.keys() ^ branch.fields.keys():
            raise SpecError(f"the field {odd.pop()!r} would exist in only some samples")
        fields = {name: _either(name, field, branch.fields[name]) for name, field in fields.items()}

    chain.add(Choice(steps, tuple(weights)), {})
    chain.fields = fields


@dataclass(frozen=True)
class Choice(Step):
    branches: tuple[tuple[Step, ...], ...]
    weights: tuple[float, ...]

    @cached_property
    def touches(self) -> set[str]:
        return self.needs.union(*(step.touches for branch in self.branches for step in branch))

    @property
    def needs(self) -> set[str]:
        return {name for branch in self.branches for step in branch for name in step.needs}

    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        run_steps(self.branches[rng.weighted(self.weights)], sample, rng)


def _either(name: str, first: Field, second: Field) -> Field:
    common: dict[str, Any] = {"shape": common_shape(first.shape, second.shape)}
    if first.clip_axes != second.clip_axes:
        raise SpecError(f"{name!r} would be a clip of another form in only some samples")
    for aspect in ("kind", "dtype", "layout", "color", "role"):
        one, other = getattr(first, aspect), getattr(second, aspect)
        if one and other and one != other:
            raise SpecError(f"{name!r} would be {one} in some samples and {other} in others")
        common[aspect] = one if one == other else None
    common["sound"] = first.sound and second.sound and first.sound.either(second.sound)
    if first.sound and second.sound and not common["sound"]:
        raise SpecError(f"{name!r} would have another rate, or be features, in only some samples")
    if not common["role"] and {first.role, second.role} - {None, "instances"}:
        common["on"] = None
    return replace(first, **common)


@kernel(ops.Views)
def views(op: ops.Views, chain: Chain) -> None:
    if lying_on_it := chain.annotations_on(op.field):
        raise SpecError(
            f"{', '.join(lying_on_it)} cannot follow several views; select them away first"
        )
    if taken := (op.views.keys() & chain.fields.keys()) - {op.field}:
        raise SpecError(f"there is a field {taken.pop()!r} already")

    chain.add(Copy(op.field, tuple(op.views)), dict.fromkeys(op.views, chain.field(op.field)))
    if op.field not in op.views:
        del chain.fields[op.field]
    chain.extend(op._members())


@dataclass(frozen=True)
class Copy(OnField):
    copies: tuple[str, ...]

    @property
    def touches(self) -> set[str]:
        return {self.field, *self.copies}

    def run(self, sample: Sample, rng: Rng) -> None:
        sample.update(dict.fromkeys(self.copies, sample.pop(self.field)))


@kernel(ops.Select)
def select(op: ops.Select, chain: Chain) -> None:
    kept = {name: chain.field(name) for name in op.fields}
    chain.add(Drop(tuple(name for name in chain.fields if name not in kept)), {})
    chain.fields = kept


@kernel(ops.Rename)
def rename(op: ops.Rename, chain: Chain) -> None:
    for name in op.fields:
        chain.field(name)
    renamed = {
        op.fields.get(name, name): replace(field, on=op.fields.get(field.on or "", field.on))
        for name, field in chain.fields.items()
    }
    if len(renamed) < len(chain.fields):
        raise SpecError("two fields would have one name; select one of them away first")

    chain.add(Rename({new: old for old, new in op.fields.items()}), {})
    chain.fields = renamed


@kernel(ops.Constant)
def constant(op: ops.Constant, chain: Chain) -> None:
    value = to_value(op.value)
    dtype = op.dtype or ("float32" if getattr(value, "dtype", None) == np.float64 else None)
    try:
        value = conform(value, FieldSpec(dtype=dtype), op.field)
    except BadSampleError as error:
        raise SpecError(str(error)) from None

    chain.add(Constant(op.field, value), {op.field: field_of(value)})


@dataclass(frozen=True)
class Constant(OnField):
    value: Any

    def run(self, sample: Sample, rng: Rng) -> None:
        sample[self.field] = self.value
