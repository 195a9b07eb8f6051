"""Rewrites a chain so that it costs less. No rewrite changes a byte of what the trainer gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import SpecError
from feedline._specs.op import Op
from feedline._wire.finishing import FinishingStep
from feedline._wire.tensors import Array
from feedline_service.core.limits import Limits
from feedline_service.fields.field import CHANNEL_AXIS, Field, Fields
from feedline_service.transforms.audio_steps import CropAudio, DecodeAudio, DecodeAudioLazily
from feedline_service.transforms.chain import Chain, Notes, Vocabularies
from feedline_service.transforms.image_steps import (
    Decode,
    DecodeLazily,
    DecodeMask,
    Move,
    MoveLazily,
    Moves,
)
from feedline_service.transforms.steps import (
    Arithmetic,
    Rename,
    Step,
    Transpose,
)
from feedline_service.transforms.video_steps import DecodeVideo, DecodeVideoLazily

_LAZY_FORMS: dict[type[Step], type[Step]] = {
    Decode: DecodeLazily,
    DecodeVideo: DecodeVideoLazily,
    Move: MoveLazily,
}


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    """What is run on each sample."""
    finish: Mapping[str, Sequence[FinishingStep]]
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

    def finish_for(self, name: str, draws: Callable[[str], Array]) -> list[FinishingStep]:
        """A field's steps for one batch. `draws` gives a carried value, one row a sample."""
        return [
            {**step, "drawn": draws(step["drawn"]).tolist()} if "drawn" in step else step
            for step in self.finish.get(name, ())
        ]


def plain_plan(
    ops: Sequence[Op], fields: Fields, limits: Limits, vocabularies: Vocabularies
) -> Plan:
    chain = _lowered(ops, fields, limits, vocabularies)
    plan = Plan(chain.steps, {}, chain.fields, chain.notes)
    reducing = [position for position, step in enumerate(plan.steps) if reduces(step)]
    plan.notes.warnings += [
        f"reduced has no effect on {plan.steps[position].origin.label}: a resize must follow it, "
        "with nothing but crops between"
        for position in reducing
        if scale_setter(plan.steps, position) is None
    ]
    # There, fusing is no rewrite but what the spec asks for.
    return _fuse_geometry(plan) if reducing else plan


def _lowered(
    ops: Sequence[Op], fields: Fields, limits: Limits, vocabularies: Vocabularies
) -> Chain:
    """A chain that runs only if its decoded masks are plain images gets that, with a warning."""
    chain = Chain(fields, limits, vocabularies)
    try:
        chain.extend(ops)
    except SpecError as refusal:
        masks = [repr(step.field) for step in chain.steps if isinstance(step, DecodeMask)]
        if not masks:
            raise
        chain = Chain(fields, limits, vocabularies)
        chain.notes.masks_are_pictures = True
        chain.extend(ops)
        chain.notes.warnings.insert(
            0,
            f"decode makes a plain picture of {', '.join(masks)}, which loses its role and any "
            f"palette indices or 16-bit values, because an op takes it as one ({refusal})",
        )
    return chain


def make_plan(
    ops: Sequence[Op], fields: Fields, limits: Limits, vocabularies: Vocabularies
) -> Plan:
    plan = plain_plan(ops, fields, limits, vocabularies)
    for rewrite in REWRITES:
        plan = rewrite(plan)
    return plan


def _fuse_geometry(plan: Plan) -> Plan:
    """Leaves an image lazy between decoding, crops and resizes, so only what is kept is made."""
    steps, rewrites = list(plan.steps), list(plan.rewrites)
    for position, step in enumerate(steps):
        taker = _lazy_taker(steps, position)
        can_wait = type(step) in _LAZY_FORMS and (type(step) is not Move or _takes_lazy(step))
        if taker is not None and can_wait:
            steps[position] = step.recast(_LAZY_FORMS[type(step)])
            rewrites.append(
                f"{step.origin.label} is fused with {steps[taker].origin.label}, and makes only "
                "the pixels that are kept."
            )
    return replace(plan, steps=steps, rewrites=rewrites)


def _takes_lazy(step: Step, moves: Moves = Moves.CROP | Moves.RESIZE) -> bool:
    return isinstance(step, Move) and bool(step.moves & moves)


def _lazy_taker(steps: Sequence[Step], position: int) -> int | None:
    """Where the next step on the same image is, if that can take it lazy."""
    for later in range(position + 1, len(steps)):
        if steps[later].touches & steps[position].touches:
            is_same_image = steps[later].needs == steps[position].needs
            return later if is_same_image and _takes_lazy(steps[later]) else None
    return None


def reduces(step: Step) -> bool:
    return isinstance(step, Decode) and step.reduced


def scale_setter(steps: Sequence[Step], position: int) -> int | None:
    """Where the resize is that sets the scale for the step that `reduces` at this position."""
    taker = _lazy_taker(steps, position)
    if taker is None or _takes_lazy(steps[taker], Moves.RESIZE):
        return taker
    return scale_setter(steps, taker)


def _decode_only_crops(plan: Plan) -> Plan:
    steps, rewrites = list(plan.steps), list(plan.rewrites)
    for position, step in enumerate(steps):
        if not isinstance(step, DecodeAudio):
            continue
        taker = next((each for each in steps[position + 1 :] if step.field in each.touches), None)
        if isinstance(taker, CropAudio):
            steps[position] = step.recast(DecodeAudioLazily)
            rewrites.append(
                f"{step.origin.label} is fused with {taker.origin.label}, and decodes only the "
                "part that is kept of a lossless file that needs no resampling."
            )
    return replace(plan, steps=steps, rewrites=rewrites)


def _defer_widening(plan: Plan) -> Plan:
    """Leaves each field's trailing arithmetic undone, so that it travels at its narrowest."""
    steps, finish, rewrites = list(plan.steps), {}, list(plan.rewrites)
    for name, result in plan.fields.items():
        tail = _deferrable_tail(steps, name)
        widths = [*(_width(step.before[step.field]) for step in tail), _width(result)]
        deferred: list[FinishingStep] = []
        for step in tail[widths.index(min(widths)) :]:
            if isinstance(step, Transpose):  # It now comes before what was deferred.
                moved = {"axis": CHANNEL_AXIS[step.layout]}
                deferred = [{**todo, **moved} if "axis" in todo else todo for todo in deferred]
                continue
            deferred.append(step.finish)
            rewrites.append(
                f"The arithmetic of {step.origin.label} is left to the client, so that {name!r} "
                "travels in no more bytes than it must."
            )
            position = next(place for place, each in enumerate(steps) if each is step)
            steps[position : position + 1] = step.stand_ins()
        finish[name] = deferred
    return replace(plan, steps=steps, finish=finish, rewrites=rewrites)


def _deferrable_tail(steps: Sequence[Step], name: str) -> list[Arithmetic | Transpose]:
    tail: list[Arithmetic | Transpose] = []
    for step in reversed(steps):
        match step:
            case Rename(former_names) if name in former_names:
                name = former_names[name]
            case Arithmetic(field) | Transpose(field) if field == name:
                tail.insert(0, step)
            case _ if name in step.touches:
                break
    return tail


def _width(field: Field) -> int:
    return np.dtype(field.dtype or "uint8").itemsize


REWRITES: Sequence[Callable[[Plan], Plan]] = (_fuse_geometry, _decode_only_crops, _defer_widening)
