"""Ops that change the colours of a uint8 image."""

from collections.abc import Callable

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.chain import Chain, kernel
from feedline_service.fields import Field, Sample
from feedline_service.imaging import color
from feedline_service.imaging.resize import OPENCV
from feedline_service.rng import Rng

# The eigenvalues (in levels) and eigenvectors of ImageNet's RGB covariance.
_LIGHTING = np.array([55.46, 4.794, 1.148]) * np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


def rgb_view(chain: Chain, name: str) -> Callable[[Array], Array]:
    """A function that gives the field's values as uint8, HWC and RGB, whatever their layout."""
    field, label = chain.image(name), chain.op
    chain.notes.implementations.add(OPENCV)

    def check(dtype: object, channels: int | None, prefix: str = "") -> None:
        if dtype not in ("uint8", None) or channels not in (1, 3, None):
            raise SpecError(
                f"{prefix}{name!r} must be uint8 with 1 or 3 channels; "
                "put this op before to_tensor and normalize"
            )

    def view(values: Array) -> Array:
        pixels = values.transpose(1, 2, 0) if field.layout == "chw" else values
        check(pixels.dtype.name, pixels.shape[2], f"{label}: ")
        return np.ascontiguousarray(pixels[..., ::-1]) if field.color == "bgr" else pixels

    check(field.dtype, field.height_width_channels[2])
    return view


def add_recolor(chain: Chain, name: str, recolor: Callable[[Array, Rng], Array]) -> None:
    view, field = rgb_view(chain, name), chain.image(name)

    def run(sample: Sample, rng: Rng) -> None:
        pixels = recolor(view(sample[name]), rng)
        pixels = pixels[..., ::-1] if field.color == "bgr" else pixels
        sample[name] = pixels.transpose(2, 0, 1) if field.layout == "chw" else pixels

    chain.add(run, {name: field})


@kernel(ops.ColorJitter)
def color_jitter(op: ops.ColorJitter, chain: Chain) -> None:
    changes = [
        (change, fixed(bounds))
        for change, bounds, neutral in (
            (color.scale_brightness, op.brightness, 1),
            (color.scale_contrast, op.contrast, 1),
            (color.scale_saturation, op.saturation, 1),
            (color.turn_hue, op.hue, 0),
        )
        if bounds != (neutral, neutral)
    ]

    def recolor(pixels: Array, rng: Rng) -> Array:
        for change, bounds in rng.shuffled(changes):
            pixels = change(pixels, rng.uniform(*bounds))
        return pixels

    add_recolor(chain, op.field, recolor)


@kernel(ops.RandomLighting)
def random_lighting(op: ops.RandomLighting, chain: Chain) -> None:
    def recolor(pixels: Array, rng: Rng) -> Array:
        offsets = (_LIGHTING * [op.alpha * rng.normal() for _ in range(3)]).sum(axis=1)
        return color.map_levels(pixels, color.LEVELS[:, None] + offsets[: pixels.shape[2]])

    add_recolor(chain, op.field, recolor)


@kernel(ops.ToNv12)
def to_nv12(op: ops.ToNv12, chain: Chain) -> None:
    view = rgb_view(chain, op.field)
    height, width, _ = chain.image(op.field).height_width_channels
    rows, stride = color.nv12_layout(height or 0, width or 0)
    result = Field("array", "uint8", (rows * stride * 3 // 2 or None,))
    chain.add_map(op.field, lambda values: color.to_nv12(view(values)), result)
