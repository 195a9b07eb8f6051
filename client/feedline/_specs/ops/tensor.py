"""Ops that change values, dtype or layout."""

from feedline._specs.op import FieldOp
from feedline._specs.values import DType, PerChannel, PositivePerChannel


class Normalize(FieldOp, name="normalize"):
    """`(x - mean) / std` for each channel, as float32.

    `mean` and `std` are in the units of the input: 0..255 for uint8, 0..1 after `to_tensor`.
    """

    mean: PerChannel
    std: PositivePerChannel


class HwcToChw(FieldOp, name="hwc_to_chw"):
    """Moves the channels first."""


class ToTensor(FieldOp, name="to_tensor"):
    """Moves the channels first, and scales uint8 to float32 in 0..1."""


class Cast(FieldOp, name="cast"):
    """Converts to `dtype` as NumPy's `astype` does, without scaling."""

    dtype: DType
