"""Ops that change the colours of a uint8 image."""

import numpy as np

from feedline import ops
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.media.images import color
from feedline_service.media.images.processor import UNUSUAL_PATHS
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import add_recolor, colorable
from feedline_service.transforms.scene import Scene

# The eigenvalues (in levels) and eigenvectors of ImageNet's RGB covariance.
_LIGHTING = np.array([55.46, 4.794, 1.148]) * np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


@kernel(ops.ColorJitter)
def color_jitter(op: ops.ColorJitter, chain: Chain) -> None:
    add_recolor(chain, op.field, _jitter)
    if op.saturation != (1, 1):
        chain.notes.implementations |= UNUSUAL_PATHS
    if op.hue != (0, 0):
        chain.notes.implementations.add("hue is turned in whole numbers")


def _jitter(op: ops.ColorJitter, scene: Scene, rng: Rng) -> None:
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
    pixels = scene.rgb
    for change, bounds in rng.shuffled(changes):
        pixels = change(pixels, rng.uniform(*bounds))
    scene.rgb = pixels


@kernel(ops.RandomLighting)
def random_lighting(op: ops.RandomLighting, chain: Chain) -> None:
    add_recolor(chain, op.field, _light)


def _light(op: ops.RandomLighting, scene: Scene, rng: Rng) -> None:
    pixels, offsets = scene.rgb, (_LIGHTING * [op.alpha * rng.normal() for _ in range(3)]).sum(1)
    scene.rgb = color.map_levels(pixels, color.LEVELS[:, None] + offsets[: pixels.shape[2]])


@kernel(ops.Grayscale)
def grayscale(op: ops.Grayscale, chain: Chain) -> None:
    add_recolor(chain, op.field, _gray, op.num_output_channels, draws=False)


def _gray(op: ops.Grayscale, scene: Scene, rng: Rng) -> None:
    scene.rgb = color.gray(scene.rgb, op.num_output_channels)


@kernel(ops.RandomGrayscale)
def random_grayscale(op: ops.RandomGrayscale, chain: Chain) -> None:
    add_recolor(chain, op.field, _gray_by_chance)


def _gray_by_chance(op: ops.RandomGrayscale, scene: Scene, rng: Rng) -> None:
    pixels = scene.rgb
    scene.rgb = color.gray(pixels, pixels.shape[2]) if rng.chance(op.p) else pixels


@kernel(ops.RandomSolarize)
def random_solarize(op: ops.RandomSolarize, chain: Chain) -> None:
    add_recolor(chain, op.field, _solarize)


def _solarize(op: ops.RandomSolarize, scene: Scene, rng: Rng) -> None:
    scene.rgb = color.solarize(scene.rgb, op.threshold) if rng.chance(op.p) else scene.rgb


@kernel(ops.GaussianBlur)
def gaussian_blur(op: ops.GaussianBlur, chain: Chain) -> None:
    add_recolor(chain, op.field, _blur)


def _blur(op: ops.GaussianBlur, scene: Scene, rng: Rng) -> None:
    scene.rgb = color.blur(scene.rgb, op.kernel_size, rng.uniform(*fixed(op.sigma)))


@kernel(ops.ToNv12)
def to_nv12(op: ops.ToNv12, chain: Chain) -> None:
    field = colorable(chain, op.field)
    height, width, _ = field.height_width_channels
    rows, stride = color.nv12_layout(height or 0, width or 0)
    frames = (field.shape or ())[: field.clip_axes]
    result = Field(ARRAY, "uint8", (*frames, rows * stride * 3 // 2 or None))
    chain.add_map(op.field, result, _to_nv12, field, chain.limits)


def _to_nv12(image: Array, field: Field, limits: Limits) -> Array:
    if image.ndim > 3:
        return np.stack([_to_nv12(each, field, limits) for each in image])
    return color.to_nv12(Scene(image, field, limits).rgb)
