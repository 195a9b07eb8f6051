"""To torchvision's transforms, of both versions, and to timm's, which are built on them."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._specs.user_bases import InputType
from feedline._specs.values import listed
from feedline_service.core.doubts import doubt
from feedline_service.fields.field import Field, Sample
from feedline_service.transforms.handover.libraries import library_of, names_of, steps_of
from feedline_service.transforms.handover.plain import Function, Handover, own_tensor, rows_of

_TO_PILLOW = {"ToPILImage", "to_pil_image"}
_FROM_ARRAYS = {"ToTensor", "to_tensor", "ToImage", "to_image", "MaybeToTensor", "ToNumpy"}
_PRESETS = {"ImageClassification", "ObjectDetection", "SemanticSegmentation"}
_TO_CHW = _FROM_ARRAYS | _PRESETS | {"PILToTensor", "pil_to_tensor", "MaybePILToTensor"}
_TENSORS_ONLY = _TO_PILLOW | {
    *("Normalize", "ToDtype", "ConvertImageDtype", "RandomErasing", "GaussianNoise"),
    *("LinearTransformation", "normalize", "to_dtype", "convert_image_dtype", "gaussian_noise"),
}
_MOVING = re.compile(
    "flip|crop|size|rotat|affine|perspective|elastic|pad|zoom|scalejitter|aug|box|keypoints"
    "|classification|segmentation",
    re.I,
)
_ROWS = "feedline.rows"


def takes_annotations(steps: Sequence[Any]) -> bool:
    """Version 1 takes the image alone."""
    theirs = [step for step in steps if library_of(step)]
    return all("Transform" in names_of(step) for step in theirs)


def may_move(step: Any) -> bool:
    is_users = "Transform" in names_of(step) and not type(step).__module__.startswith("torchvision")
    return is_users or bool(library_of(step) and any(map(_MOVING.search, names_of(step))))


def input_type_for(steps: Sequence[Any], image: Field, *, is_annotated: bool) -> InputType:
    """What a Dataset would give this chain, or arrays if it takes those."""
    if image.clip_axes:
        return "tensor"
    names, types = names_of(steps[0]), getattr(steps[0], "_transformed_types", ())
    takes_arrays = names & (_FROM_ARRAYS | _TO_PILLOW) or np.ndarray in types
    # These take every array as HWC. And beside an array, they would take the labels for the image.
    if takes_arrays and image.layout != "chw" and not is_annotated:
        return "numpy"
    channels = image.height_width_channels[2] if len(image.shape or ()) == 3 else None
    suits_pillow = image.layout != "chw" and image.dtype in (None, "uint8") and (channels or 0) <= 4
    return "pil" if suits_pillow and not _is_for_tensors(steps) else "tensor"


def _is_for_tensors(steps: Sequence[Any]) -> bool:
    """Whether a step needs a tensor before any step can have made one."""
    for step in steps:
        if not library_of(step) or names_of(step) & _TO_CHW:
            break
        if names_of(step) & _TENSORS_ONLY:
            return True
    return False


@dataclass(frozen=True)
class ToTorchvision(Handover):
    steps: Sequence[Any] = ()

    def result_like(self, name: str, field: Field) -> Field:
        field = super().result_like(name, field)
        is_picture = not field.role and (name in self.pictures or len(self.inputs) == 1)
        # A last step of the user's may turn the axes back, and releases took it to do so.
        is_picture &= self.input_type != "numpy" or bool(library_of(self.steps[-1]))
        for names in map(names_of, self.steps):
            if field.role == "boxes" and "ConvertBoundingBoxFormat" in names:
                field = replace(field, role="converted")
            elif is_picture and names & (_TO_CHW | _TO_PILLOW):
                field = replace(field, layout="hwc" if names & _TO_PILLOW else "chw")
        return field

    def adapt(self, function: Function) -> Function:
        """SanitizeBoundingBoxes drops only the labels that it is told of. So it is told of rows."""
        if not (self.annotations and self.named("boxes")):
            return function
        for step in steps_of(function := copy.deepcopy(function)):
            if "SanitizeBoundingBoxes" in names_of(step):
                step._labels_getter = _with_rows(step._labels_getter)
        return function

    def _argument(self, name: str, given: Sample) -> Any:
        value = super()._argument(name, given)
        if self.input_type == "numpy" or name in self.pictures or name in self.annotations:
            return value
        if getattr(value, "shape", ())[:2] == self._size(given) and any(map(may_move, self.steps)):
            doubt(
                f"torchvision moves {self.pictures[0]!r} but not {name!r}; declare role: mask, or "
                "for an image its layout, in the fields or outputs that make it"
            )
        # ToImage would take any array for an image, even a label.
        return own_tensor(value) if isinstance(value, np.ndarray) else value

    def call(self, function: Function, given: Sample) -> Any:
        if not self.annotations:
            return super().call(function, given)
        import torch

        (image, first), *others = zip(given, self.arguments(given), strict=True)
        target = dict(others)
        if not (boxes := self.named("boxes")):
            first, target = function(first, target)
            return {image: first, **target}
        first, target = function(first, target | {_ROWS: torch.arange(len(given[boxes[0]]))})
        rows = target.pop(_ROWS).tolist()
        for name in self.named("masks", "keypoints", "instances"):
            kept = target[name] if len(target[name]) == len(rows) else rows_of(target[name], rows)
            target[name] = self.restored(name, kept, {name: rows_of(given[name], rows)})
        return {image: first, **target}


def _with_rows(get_labels: Function) -> Function:
    def get(inputs: tuple[Any, Sample]) -> list[Any]:
        labels = get_labels(inputs)
        return [*(() if labels is None else listed(labels)), inputs[1][_ROWS]]

    return get
