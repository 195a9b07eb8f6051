"""Ops from detection recipes."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.field_spec import BoxFormat
from feedline._specs.op import FieldOp, Op
from feedline._specs.values import (
    FieldName,
    Fraction,
    Interpolation,
    Positive,
    PositiveRange,
    Side,
    Size,
    listed,
)


class RandomShortestSize(FieldOp, name="random_shortest_size"):
    """Resizes the shorter side to one of `min_size`, with the longer at most `max_size`."""

    min_size: Annotated[tuple[Side, ...], Field(min_length=1), BeforeValidator(listed)]
    max_size: Side | None = None
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    rounding: Literal["floor", "nearest"] = "floor"


class ScaleJitter(FieldOp, name="scale_jitter"):
    """Large-scale jitter: resizes to fit `target_size` times a factor from `scale_range`."""

    target_size: Size
    scale_range: PositiveRange = (0.1, 2.0)
    interpolation: Interpolation = "bilinear"
    antialias: bool = True


class RandomIoUCrop(FieldOp, name="random_iou_crop"):
    """SSD's crop: a window that overlaps some box by at least one of `sampler_options`.

    An option of 1 leaves the image whole. Instances whose centres fall outside are dropped.
    """

    min_scale: Fraction = 0.3
    max_scale: Fraction = 1.0
    min_aspect_ratio: Positive = 0.5
    max_aspect_ratio: Positive = 2.0
    sampler_options: Annotated[tuple[Fraction, ...], Field(min_length=1)] = (
        0.0,
        0.1,
        0.3,
        0.5,
        0.7,
        0.9,
        1.0,
    )
    trials: Annotated[int, Field(ge=1, le=1000)] = 40

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_scale > self.max_scale or self.min_aspect_ratio > self.max_aspect_ratio:
            raise ValueError("a minimum is above its maximum")
        return self


class ConvertBoxes(Op, name="convert_boxes"):
    """Gives boxes another `format`, after all geometry. `normalized` divides by the image's size.

    In `xyxy_inclusive`, Detectron's, x2 and y2 are the last pixels inside the box.
    """

    format: BoxFormat
    normalized: bool = False
    field: FieldName = Field(default="boxes", kw_only=True)


class ImageInfo(FieldOp, name="image_info"):
    """Adds Detectron's `im_info`: the image's height and width before padding, and its scale.

    The scale is the longer side over that of `original_size`, so it supposes no crop.
    """
