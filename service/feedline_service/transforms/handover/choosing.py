"""Picks the way in which an op's function is called, and the fields that it is given."""

from collections.abc import Sequence
from typing import Any

from feedline._errors import SpecError
from feedline._specs.user_bases import InputType
from feedline_service.fields.field import Fields
from feedline_service.transforms.chain import Chain
from feedline_service.transforms.handover import to_albumentations, to_torchvision
from feedline_service.transforms.handover.libraries import library_of, steps_of, version_of
from feedline_service.transforms.handover.plain import Handover
from feedline_service.transforms.image_steps import moving_with


def choose(
    chain: Chain, target: Any, names: Sequence[str], given_type: InputType | None, *, may_add: bool
) -> Handover:
    """`may_add` lets what lies on the one image in `names` go along, if `target` would move it."""
    steps = list(steps_of(target))
    library = library_of(steps[0]) if steps and names else None
    if library_of(target) == "albumentations" and names:
        if given_type not in (None, "numpy"):
            raise SpecError("Albumentations takes arrays; leave out input_type")
        _refuse_clip(chain, names[0], "Albumentations")
        if may_add and any(map(to_albumentations.may_move, steps)):
            names = [*names, *moving_with(chain, names[0])]
        chain.notes.implementations.add(version_of("albumentations"))
        inputs = _plain(chain, _with_rows(chain, names))
        return to_albumentations.ToAlbumentations(inputs, "numpy", steps, target)
    if given_type == "pil" and names and not chain.field(names[0]).role:
        _refuse_clip(chain, names[0], "Pillow")
    if names and "torchvision" in map(library_of, steps):
        return _for_torchvision(chain, steps, names, given_type, may_add=may_add)
    if library == "transformers" and not given_type:
        # It guesses at an array's layout, and is wrong for a picture that is 1 or 3 pixels high.
        image = chain.field(names[0])
        is_photo = (image.dtype, image.layout, (image.shape or ())[2:]) == ("uint8", "hwc", (3,))
        given_type = "pil" if is_photo else None
    if given_type in ("pil", "tensor") and names and not (first := chain.field(names[0])).role:
        has_three_axes = len(first.shape or ()) == 3
        if given_type == "pil" or has_three_axes:
            chain.image(names[0])
    return Handover(_plain(chain, names), given_type or "numpy")


def _refuse_clip(chain: Chain, name: str, library: str) -> None:
    if chain.image(name).clip_axes:
        raise SpecError(
            f"{name!r} is a clip, and {library} takes one image; use Feedline's ops, "
            "torchvision.transforms.v2, or a function of the whole clip"
        )


def _for_torchvision(
    chain: Chain,
    steps: Sequence[Any],
    names: Sequence[str],
    input_type: InputType | None,
    *,
    may_add: bool,
) -> Handover:
    image, is_v2 = names[0], to_torchvision.takes_annotations(steps)
    is_told = input_type in ("pil", "tensor") or (not input_type and library_of(steps[0]))
    if may_add and any(map(to_torchvision.may_move, steps)):
        if is_told and is_v2:
            names = [*names, *moving_with(chain, image)]
        elif left := list(chain.annotations_on(image)):
            chain.notes.warnings.append(
                f"{chain.origin.label} moves {image!r} but not {', '.join(map(repr, left))}; use "
                "torchvision.transforms.v2 with input_type: pil, or Feedline's own ops"
            )
    if is_told and not input_type:
        field, *others = map(chain.field, names)
        is_annotated = is_v2 and any(other.role or other.shape == () for other in others)
        input_type = to_torchvision.input_type_for(steps, field, is_annotated=is_annotated)
        if input_type != "numpy":  # Releases gave it arrays, on which it did less or nothing.
            chain.notes.implementations.add(version_of("torchvision"))
    if input_type in ("pil", "tensor"):
        chain.image(image)
        names = _with_rows(chain, names)
    return to_torchvision.ToTorchvision(_plain(chain, names), input_type or "numpy", steps)


def _with_rows(chain: Chain, names: Sequence[str]) -> list[str]:
    """A box that is dropped takes its labels along, even those that `inputs` leaves out."""
    on_image = chain.annotations_on(names[0])
    has_boxes = any(on_image[name].role == "boxes" for name in names if name in on_image)
    return [
        *names,
        *(n for n, field in on_image.items() if has_boxes and field.role == "instances"),
    ]


def _plain(chain: Chain, names: Sequence[str]) -> Fields:
    return {name: chain.plain(name) for name in names}
