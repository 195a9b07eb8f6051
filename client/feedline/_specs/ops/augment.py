"""Warps, and the augmentation policies built on them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.op import FieldOp
from feedline._specs.values import (
    Fraction,
    PerChannel,
    PositiveRange,
    SymmetricRange,
    WarpInterpolation,
    around_zero,
    expecting,
)


def _both_shears(value: Any) -> Any:
    bounds = around_zero(value)
    return (*bounds, 0, 0) if isinstance(bounds, list | tuple) and len(bounds) == 2 else bounds


_Slant = Annotated[float, Field(gt=-90, lt=90)]
_Shear = Annotated[
    _Slant | tuple[_Slant, _Slant] | tuple[_Slant, _Slant, _Slant, _Slant],
    BeforeValidator(_both_shears),
    expecting("degrees within ±90: a number, [low, high] along x, or that and the same along y"),
]
_Bins = Annotated[int, Field(ge=2, le=1000)]


class RandomPerspective(FieldOp, name="random_perspective"):
    """With probability `p`, pulls each corner inward by up to `distortion_scale` of half a side."""

    distortion_scale: Fraction = 0.5
    p: Fraction = 0.5
    interpolation: WarpInterpolation = "bilinear"
    fill: PerChannel = (0.0,)


class RandomAffine(FieldOp, name="random_affine"):
    """Turns clockwise, scales and shears about the centre, and shifts.

    `translate` bounds the shift as shares of `[width, height]`. One number d for `degrees` or
    `shear` means `[-d, d]`.
    """

    degrees: SymmetricRange
    translate: tuple[Fraction, Fraction] = (0.0, 0.0)
    scale: PositiveRange = (1.0, 1.0)
    shear: _Shear = (0.0, 0.0, 0.0, 0.0)
    interpolation: WarpInterpolation = "nearest"
    fill: PerChannel = (0.0,)


class RandomRotation(FieldOp, name="random_rotation"):
    """Turns anticlockwise about the centre. With `expand`, the image grows to hold all of it."""

    degrees: SymmetricRange
    interpolation: WarpInterpolation = "nearest"
    expand: bool = False
    fill: PerChannel = Field(default=(0.0,), kw_only=True)


class RandAugment(FieldOp, name="rand_augment"):
    """Applies `num_ops` of 14 warps and colour changes, at one `magnitude`."""

    num_ops: Annotated[int, Field(ge=0, le=100)] = 2
    magnitude: Annotated[int, Field(ge=0)] = 9
    num_magnitude_bins: _Bins = 31
    interpolation: WarpInterpolation = "nearest"
    fill: PerChannel = (0.0,)

    @model_validator(mode="after")
    def _check_magnitude(self) -> Self:
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError("magnitude must be below num_magnitude_bins")
        return self


class TrivialAugmentWide(FieldOp, name="trivial_augment_wide"):
    """Applies one of RandAugment's changes, at a random magnitude from a wider range."""

    num_magnitude_bins: _Bins = 31
    interpolation: WarpInterpolation = "nearest"
    fill: PerChannel = (0.0,)


class RandomErasing(FieldOp, name="random_erasing"):
    """With probability `p`, fills a rectangle with `value`, or with `random` normal noise."""

    p: Fraction = 0.5
    scale: PositiveRange = (0.02, 0.33)
    ratio: PositiveRange = (0.3, 3.3)
    value: Annotated[Literal["random"] | PerChannel, expecting("numbers, or random")] = (0.0,)
