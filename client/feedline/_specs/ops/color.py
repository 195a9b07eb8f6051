"""Ops that change the colours of a uint8 image."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from feedline._specs.op import FieldOp
from feedline._specs.values import Fraction, Positive, around_zero, ascending, expecting, paired


def _around_one(value: Any) -> Any:
    return (max(0, 1 - value), 1 + value) if isinstance(value, int | float) else value


def _odd(size: int) -> int:
    if not size % 2:
        raise ValueError(f"expected an odd number, got {size}")
    return size


_Factor = Annotated[float, Field(ge=0)]
_Turn = Annotated[float, Field(ge=-0.5, le=0.5)]
_Factors = Annotated[
    _Factor | tuple[_Factor, _Factor],
    BeforeValidator(_around_one),
    expecting("a number or [low, high], not below 0"),
    AfterValidator(ascending),
]
_Turns = Annotated[
    _Turn | tuple[_Turn, _Turn],
    BeforeValidator(around_zero),
    expecting("a number or [low, high], within ±0.5"),
    AfterValidator(ascending),
]


class ColorJitter(FieldOp, name="color_jitter"):
    """Scales brightness, contrast and saturation and turns the hue, in a random order.

    Each amount is drawn from `[low, high]`. One number v means 1 ± v, and for `hue` ± v of a turn.
    """

    brightness: _Factors = (1.0, 1.0)
    contrast: _Factors = (1.0, 1.0)
    saturation: _Factors = (1.0, 1.0)
    hue: _Turns = (0.0, 0.0)


class RandomLighting(FieldOp, name="random_lighting"):
    """AlexNet's colour noise, along ImageNet's principal components, with deviation `alpha`."""

    alpha: _Factor = 0.05


class Grayscale(FieldOp, name="grayscale"):
    """Converts to grey, in one channel or three."""

    num_output_channels: Literal[1, 3] = 1


class RandomGrayscale(FieldOp, name="random_grayscale"):
    """Converts to grey with probability `p`, and keeps the number of channels."""

    p: Fraction = 0.1


class RandomSolarize(FieldOp, name="random_solarize"):
    """With probability `p`, inverts every level from `threshold` (in 0..255) up."""

    threshold: Annotated[float, Field(ge=0, le=256)]
    p: Fraction = 0.5


class GaussianBlur(FieldOp, name="gaussian_blur"):
    """Blurs with a square kernel of odd size, and a deviation drawn from `sigma`."""

    kernel_size: Annotated[int, Field(ge=1, le=1001), AfterValidator(_odd)]
    sigma: Annotated[
        Positive | tuple[Positive, Positive],
        BeforeValidator(paired),
        expecting("a number or [low, high], above 0"),
        AfterValidator(ascending),
    ] = (0.1, 2.0)


class ToNv12(FieldOp, name="to_nv12"):
    """Converts to flat, full-range (JFIF) NV12: the Y plane, then U and V in pairs.

    Rows are padded with zeros to a multiple of 16 bytes, and the height to an even number.
    """
