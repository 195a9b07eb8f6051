"""Which decoder each field's file is on its way to, which tells a video from a recording."""

from collections.abc import Mapping, Sequence

from feedline_service.transforms.kernels.flow import Choice, Constant, Copy
from feedline_service.transforms.kernels.user import Call
from feedline_service.transforms.steps import DecodeFile, Rename, Step

Fates = Mapping[str, Sequence[DecodeFile]]


def fates_before(steps: Sequence[Step], later: Fates) -> Fates:
    """Given those after these steps."""
    for step in reversed(steps):
        later = _before(step, later)
    return later


def _before(step: Step, later: Fates) -> Fates:
    untouched = {name: fate for name, fate in later.items() if name not in step.touches}
    match step:
        case DecodeFile(name):
            return untouched | {name: [step]}
        case Rename(former_names):
            return {former_names.get(name, name): fate for name, fate in later.items()}
        case Copy(name, copies):
            return untouched | {name: [each for copy in copies for each in later.get(copy, ())]}
        case Choice(branches):
            return {n: f for each in branches for n, f in fates_before(each, later).items()}
        case Call() | Constant():  # What goes in may be something else.
            return untouched
    return later
