"""Ops that change the colours of a uint8 image."""

import numpy as np

from feedline import ops
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field
from feedline_service.media.images import color
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.kernels.scene import Scene, add_recolor, colorable

# The eigenvalues (in levels) and eigenvectors of ImageNet's RGB covariance.
_LIGHTING = np.array([55.46, 4.794, 1.148]) * np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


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


@kernel(ops.Grayscale)
def grayscale(op: ops.Grayscale, chain: Chain) -> None:
    channels = op.num_output_channels
    add_recolor(
        chain, op.field, lambda pixels, _: color.gray(pixels, channels), channels, is_random=False
    )


@kernel(ops.RandomGrayscale)
def random_grayscale(op: ops.RandomGrayscale, chain: Chain) -> None:
    def recolor(pixels: Array, rng: Rng) -> Array:
        return color.gray(pixels, pixels.shape[2]) if rng.chance(op.p) else pixels

    add_recolor(chain, op.field, recolor)


@kernel(ops.RandomSolarize)
def random_solarize(op: ops.RandomSolarize, chain: Chain) -> None:
    def recolor(pixels: Array, rng: Rng) -> Array:
        return color.solarize(pixels, op.threshold) if rng.chance(op.p) else pixels

    add_recolor(chain, op.field, recolor)


@kernel(ops.GaussianBlur)
def gaussian_blur(op: ops.GaussianBlur, chain: Chain) -> None:
    def recolor(pixels: Array, rng: Rng) -> Array:
        return color.blur(pixels, op.kernel_size, rng.uniform(*fixed(op.sigma)))

    add_recolor(chain, op.field, recolor)


@kernel(ops.ToNv12)
def to_nv12(op: ops.ToNv12, chain: Chain) -> None:
    field, limits = colorable(chain, op.field), chain.limits
    height, width, _ = field.height_width_channels
    rows, stride = color.nv12_layout(height or 0, width or 0)
    result = Field("array", "uint8", (rows * stride * 3 // 2 or None,))
    chain.add_map(op.field, lambda image: color.to_nv12(Scene(image, field, limits).rgb), result)
