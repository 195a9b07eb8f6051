"""To Albumentations, which takes each value by a name of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.fields.boxes import corners_of
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.transforms.handover.libraries import names_of
from feedline_service.transforms.handover.plain import Function, Handover, own_copy, rows_of

_KEYS = {"boxes": "bboxes", "masks": "masks", "mask": "mask", "keypoints": "keypoints"}
# Feedline's name for each of its formats, and whether that is in fractions of the image.
_FORMATS = {
    "pascal_voc": ("xyxy", False),
    "coco": ("xywh", False),
    "albumentations": ("xyxy", True),
    "yolo": ("cxcywh", True),
}


def may_move(step: Any) -> bool:
    return "DualTransform" in names_of(step)


@dataclass(frozen=True)
class ToAlbumentations(Handover):
    steps: Sequence[Any] = ()
    transform: Any = None

    def __post_init__(self) -> None:
        if self.named("boxes") and not self._params("bboxes"):
            raise SpecError(
                "Albumentations moves boxes only if told of them; give its Compose "
                'bbox_params=A.BboxParams("pascal_voc")'
            )
        points = self._params("keypoints")
        if self.named("keypoints") and not (
            points and points.format == "xy" and not points.remove_invisible
        ):
            raise SpecError(
                "each instance must keep all its keypoints; give the Compose "
                'keypoint_params=A.KeypointParams("xy", remove_invisible=False)'
            )
        known = {"image", *_KEYS.values(), *getattr(self._whole, "additional_targets", ())}
        if len(boxes := self.named("boxes")) > 1:
            raise SpecError(f"Albumentations can be given one field of boxes, not {boxes}")
        for name, key in self._keys.items():
            if key in ("bboxes", "keypoints") and not self.inputs[name].role:
                raise SpecError(f"declare the role of {name!r}, so that its form is known")
            if key not in known:
                raise SpecError(
                    f"Albumentations would leave {name!r} as it is; name it in the Compose's "
                    "additional_targets"
                )

    @property
    def _whole(self) -> Any:
        return self.transform.func if isinstance(self.transform, partial) else self.transform

    def _params(self, key: str) -> Any:
        return getattr(getattr(self._whole, "processors", {}).get(key), "params", None)

    @property
    def _keys(self) -> dict[str, str]:
        """What it calls each input. Only the first of a role can have that role's name."""
        keys = {next(iter(self.inputs)): "image"}
        for name, field in self.inputs.items():
            usual = _KEYS.get(str(field.role), name)
            if name not in keys and field.role != "instances":
                keys[name] = name if usual in keys.values() else usual
        return keys

    @property
    def annotations(self) -> Fields:
        return {name: self.inputs[name] for name in self.named(*_KEYS, "instances")}

    def result_like(self, name: str, field: Field) -> Field:
        if field.role or self._keys.get(name) == "mask":
            return field
        to_tensor = any("ToTensorV2" in names_of(step) for step in self.steps)
        return replace(field, layout="chw" if to_tensor else "hwc")

    def call(self, function: Function, given: Sample) -> Any:
        keys, size = self._keys, self._size(given)
        data = {key: own_copy(self._hwc(name, given[name])) for name, key in keys.items()}
        if "masks" in data and not len(data["masks"]):
            del data["masks"]
        if "keypoints" in data:
            data["keypoints"] = data["keypoints"].reshape(-1, 3)
        if params := self._params("bboxes"):
            boxes = data.get("bboxes", np.zeros((0, 4)))
            labels = given.get("labels")
            if not (isinstance(labels, np.ndarray) and labels.shape == (len(boxes),)):
                labels = np.zeros(len(boxes))
            data |= dict.fromkeys(params.label_fields or (), labels)
            # It carries further columns along, and takes the first for the label.
            columns = _in_format(boxes, params.format, size), labels, np.arange(len(boxes))
            data["bboxes"] = np.column_stack(columns).astype(np.float32)

        made = function(**data)
        results = given | {name: made[key] for name, key in keys.items() if key in data}
        image = self.result_like(first := next(iter(keys)), self.inputs[first])
        new_size = image.size_of(made["image"])
        for name in self.named("masks", "keypoints"):
            if not len(given[name]):
                is_masks = self.inputs[name].role == "masks"
                results[name] = given[name].reshape(0, *new_size) if is_masks else given[name]
            elif self.inputs[name].role == "keypoints":
                results[name] = _as_instances(np.asarray(results[name]), given[name].shape)
        for name in self.named("boxes")[:1]:
            boxes = np.reshape(results[name], (-1, 6))
            results[name] = _corners(boxes[:, :4], params.format, new_size)
            for other in self.named("masks", "keypoints", "instances"):
                results[other] = rows_of(results[other], boxes[:, 5].astype(int).tolist())
        return results if len(results) > 1 else made["image"]


def _as_instances(points: Array, shape: tuple[int, ...]) -> Array:
    if points.size != np.prod(shape):
        raise SpecError("it changed the number of keypoints; pad with a constant, not a reflection")
    points = points.reshape(shape).astype(np.float32)
    return np.where(points[..., 2:] > 0, points, 0)


def _scale(format: str, size: Sequence[int]) -> Array:
    return np.tile(size[::-1], 2) if _FORMATS[format][1] else np.ones(4)


def _in_format(boxes: Array, format: str, size: Sequence[int]) -> Array:
    first, second = np.hsplit(boxes / _scale(format, size), 2)
    forms = {
        "xyxy": (first, second),
        "xywh": (first, second - first),
        "cxcywh": ((first + second) / 2, second - first),
    }
    return np.hstack(forms[_FORMATS[format][0]])


def _corners(boxes: Array, format: str, size: Sequence[int]) -> Array:
    corners: Array = corners_of(boxes, _FORMATS[format][0]) * _scale(format, size)
    return corners.astype(np.float32)
