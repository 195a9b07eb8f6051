"""MixUp and CutMix. The server draws, and leaves the arithmetic to finishing steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.batch import MixSpec
from feedline._specs.explain import misplaced, suggest
from feedline._wire.address import Address
from feedline._wire.payload import Column
from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, default_image
from feedline_service.fields.kinds.arrays import ARRAY


@dataclass(frozen=True)
class MixUp:
    spec: MixSpec
    classes: int
    channel_axis: int
    has_rows: bool
    """Whether the labels are rows of floats already, as `multi_hot` makes them."""

    @classmethod
    def of(cls, spec: MixSpec, fields: Fields, about: Mapping[str, Any]) -> "MixUp":
        if spec.field == "image":
            spec = spec.model_copy(update={"field": default_image(fields)})
        width = _row_width(fields.get(spec.labels))
        classes = (
            spec.num_classes or width or max(about.get("classes", {}).values(), default=-1) + 1
        )
        try:
            _check(spec, fields, classes)
        except SpecError as error:
            raise misplaced(str(error), ("batch", "mix")) from None
        return cls(spec, classes, fields[spec.field].channel_axis, bool(width))

    @property
    def fields(self) -> Fields:
        return {self.spec.labels: Field(ARRAY, "float32", (self.classes,))}

    def mix(
        self, columns: Mapping[str, Column], valid: Array, address: Address
    ) -> dict[str, Column]:
        spec, images, labels = self.spec, columns[self.spec.field], columns[self.spec.labels]
        for name in (spec.field, spec.labels):
            if columns[name].encoding != "dense":
                raise DataError(
                    f"mix needs arrays, but {name!r} holds {columns[name].encoding} values"
                )
        for_labels = [] if self.has_rows else [self._one_hot(labels)]
        # Each valid sample takes the valid one before it. A filler takes only itself.
        partners = np.arange(len(valid))
        partners[valid] = np.roll(partners[valid], 1)
        rng = Rng(address.seed, address.epoch, address.offset, address.rank)
        rng.enter(b"mix")
        for_images: list[dict[str, Any]] = []
        if rng.chance(spec.p):
            step, weight = self._draw(images.values.shape, rng)
            for_images.append({**step, "partners": partners.tolist()})
            for_labels.append({"op": "mixup", "weight": weight, "partners": partners.tolist()})
        return {
            spec.field: replace(images, finish=[*images.finish, *for_images]),
            spec.labels: replace(labels, finish=[*labels.finish, *for_labels]),
        }

    def _one_hot(self, labels: Column) -> dict[str, Any]:
        numbers = np.concatenate(labels.values.pieces)
        if numbers.dtype.kind not in "iu" or not 0 <= numbers.min() <= numbers.max() < self.classes:
            raise DataError(
                f"mix needs whole labels from 0 to {self.classes - 1}, but a batch has "
                f"{numbers.min()} to {numbers.max()}; set num_classes"
            )
        return {"op": "one_hot", "classes": self.classes}

    def _draw(self, shape: tuple[int, ...], rng: Rng) -> tuple[dict[str, Any], float]:
        """The image's step, and the share of each sample that stays its own."""
        spec = self.spec
        if not spec.cutmix_alpha or (spec.mixup_alpha and rng.chance(0.5)):
            weight = rng.beta(spec.mixup_alpha)
            return {"op": "mixup", "weight": weight}, weight
        reach, spans = math.sqrt(1 - rng.beta(spec.cutmix_alpha)) / 2, []
        for side in (size := shape[-3:-1] if self.channel_axis == -1 else shape[-2:]):
            centre, half = rng.below(side), int(reach * side)
            spans.append((start := max(centre - half, 0), min(centre + half, side) - start))
        (top, height), (left, width) = spans
        step = {"op": "cutmix", "window": [top, left, height, width], "axis": self.channel_axis}
        return step, 1 - height * width / math.prod(size)


def _row_width(labels: Field | None) -> int | None:
    match labels:
        case Field(dtype="float32", shape=(int(width),)):
            return width
    return None


def _check(spec: MixSpec, fields: Fields, classes: int) -> None:
    for name in (spec.field, spec.labels):
        if name not in fields:
            raise SpecError(f"there is no field {name!r}; {suggest(name, fields)}")
    image, labels = fields[spec.field], fields[spec.labels]
    if spec.mixup_alpha and not (image.dtype or "").startswith("float"):
        raise SpecError(f"MixUp needs floats, so end with normalize or cast for {spec.field!r}")
    if spec.cutmix_alpha and len(image.shape or ()) != 3 + image.clip_axes:
        raise SpecError(f"CutMix needs an image of three axes, and {spec.field!r} may not be one")
    if width := _row_width(labels):
        if width != classes:
            raise SpecError(f"num_classes is {classes}, but {spec.labels!r} has rows of {width}")
    elif (labels.kind and not labels.kind.is_numbers) or labels.shape:
        raise SpecError(
            f"{spec.labels!r} should be one whole number a sample, with shape []; "
            "for several labels, end with multi_hot"
        )
    if classes < 1:
        raise SpecError("this source names no classes, so give num_classes")
