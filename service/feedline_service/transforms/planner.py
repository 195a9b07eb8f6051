"""Rewrites a chain so that it costs less. No rewrite changes a byte of what the trainer gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline._specs.op import Op
from feedline._wire import finishing
from feedline._wire.tensors import Array
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field, Fields
from feedline_service.transforms.chain import Chain, Notes, Step, Tables


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    """What a worker runs on each sample."""
    finish: Mapping[str, Sequence[finishing.Step]]
    """What is left to do on each field of the batch."""
    fields: Fields
    """What the trainer gets."""
    notes: Notes
    rewrites: Sequence[str] = ()
    """A sentence for each thing that is fused, deferred or cached."""

    @property
    def carried(self) -> list[str]:
        """What leaves a worker: the fields, and the draws that finishing steps need."""
        steps = (step for steps in self.finish.values() for step in steps)
        return [*self.fields, *(step["drawn"] for step in steps if "drawn" in step)]

    def finish_for(self, name: str, draws: Callable[[str], Array]) -> list[finishing.Step]:
        """A field's steps for one batch. `draws` gives a carried value, one row a sample."""
        return [
            {**step, "drawn": draws(step["drawn"]).tolist()} if "drawn" in step else step
            for step in self.finish.get(name, ())
        ]


def plain_plan(ops: Sequence[Op], fields: Fields, limits: Limits, tables: Tables) -> Plan:
    chain = Chain(fields, limits, tables)
    chain.extend(ops)
    plan = Plan(chain.steps, {}, chain.fields, chain.notes)
    reducing = [position for position, step in enumerate(plan.steps) if step.reduces]
    plan.notes.warnings += [
        f"reduced has no effect on {plan.steps[position].op}: a resize must follow it, with "
        "nothing but crops between"
        for position in reducing
        if scale_setter(plan.steps, position) is None
    ]
    # There, fusing is no rewrite but what the spec asks for.
    return _fuse_geometry(plan) if reducing else plan


def make_plan(ops: Sequence[Op], fields: Fields, limits: Limits, tables: Tables) -> Plan:
    plan = plain_plan(ops, fields, limits, tables)
    for rewrite in REWRITES:
        plan = rewrite(plan)
    return plan


def widened_by_the_client(plan: Plan, declared: Fields, narrow: Mapping[str, str]) -> Plan:
    """For a source that gives its fields in narrower types than it declares."""
    finish = dict(plan.finish)
    for name, dtype in narrow.items():
        steps = finish.get(name, ())
        if dtype != declared[name].dtype and not (steps and steps[0]["op"] == "cast"):
            finish[name] = [{"op": "cast", "dtype": declared[name].dtype}, *steps]
    return replace(plan, finish=finish)


def _fuse_geometry(plan: Plan) -> Plan:
    """Leaves an image lazy between decoding, crops and resizes, so only what is kept is made."""
    steps, rewrites = list(plan.steps), list(plan.rewrites)
    for position, step in enumerate(steps):
        taker = _lazy_taker(steps, position)
        if taker is not None and step.run_lazily and step.run is not step.run_lazily:
            steps[position] = replace(step, run=step.run_lazily)
            rewrites.append(
                f"{step.op} is fused with {steps[taker].op}, and makes only the pixels that are "
                "kept."
            )
    return replace(plan, steps=steps, rewrites=rewrites)


def _lazy_taker(steps: Sequence[Step], position: int) -> int | None:
    """Where the next step on the same image is, if that can take it lazy."""
    for later in range(position + 1, len(steps)):
        if steps[later].touches & steps[position].touches:
            return later if steps[later].takes_lazy else None
    return None


def scale_setter(steps: Sequence[Step], position: int) -> int | None:
    """Where the resize is that sets the scale for the step that `reduces` at this position."""
    taker = _lazy_taker(steps, position)
    return taker if taker is None or steps[taker].resizes else scale_setter(steps, taker)


def _defer_widening(plan: Plan) -> Plan:
    """Leaves each field's trailing arithmetic undone, so that it travels at its narrowest."""
    steps, finish, rewrites = list(plan.steps), {}, list(plan.rewrites)
    for name, result in plan.fields.items():
        tail = _deferrable_tail(steps, name)
        widths = [*(_width(before) for _, before in tail), _width(result)]
        deferred: list[finishing.Step] = []
        for step, _ in tail[widths.index(min(widths)) :]:
            if step.finish:
                deferred.append(step.finish)
                rewrites.append(
                    f"The arithmetic of {step.op} is left to the client, so that {name!r} "
                    "travels in no more bytes than it must."
                )
                stand_in = (
                    [replace(step, run=step.run_if_deferred, finish=None)]
                    if step.run_if_deferred
                    else []
                )
                position = next(place for place, each in enumerate(steps) if each is step)
                steps[position : position + 1] = stand_in
            else:  # The transposition now comes before what was deferred.
                moved = {"axis": step.moves_channels_to}
                deferred = [{**todo, **moved} if "axis" in todo else todo for todo in deferred]
        finish[name] = deferred
    return replace(plan, steps=steps, finish=finish, rewrites=rewrites)


def _deferrable_tail(steps: Sequence[Step], name: str) -> list[tuple[Step, Field]]:
    """The field's last steps that are arithmetic or transpositions, each with what it is given."""
    tail: list[tuple[Step, Field]] = []
    for step in reversed(steps):
        if name in step.former_names:
            name = step.former_names[name]
        elif name in step.touches:
            if not (step.finish or step.moves_channels_to):
                break
            tail.insert(0, (step, step.before[name]))
    return tail


def _width(field: Field) -> int:
    return np.dtype(field.dtype or "uint8").itemsize


REWRITES: Sequence[Callable[[Plan], Plan]] = (_fuse_geometry, _defer_widening)
