"""RandAugment and TrivialAugmentWide: one set of changes, with torchvision's ranges for each."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from feedline import ops
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.media.images import color
from feedline_service.media.images.processor import UNUSUAL_PATHS
from feedline_service.media.images.warp import affine_matrix
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import Moves, add_move, colorable
from feedline_service.transforms.scene import Scene


@dataclass(frozen=True)
class Ranges:
    """What the largest magnitude means."""

    shear: float
    shift: Callable[[int], float]
    degrees: float
    factor: float
    bits: int


RAND_AUGMENT = Ranges(0.3, lambda side: 150 / 331 * side, 30, 0.9, 4)
WIDE = Ranges(0.99, lambda side: 32, 135, 0.99, 6)

# Each takes the ranges, the image's height and width, and a strength from -1 to 1.
WARPS: dict[str, Callable[[Ranges, int, int, float], Array]] = {
    "shear_x": lambda r, h, w, s: affine_matrix((0, 0), shear=(_slant(r.shear * s), 0)),
    "shear_y": lambda r, h, w, s: affine_matrix((0, 0), shear=(0, _slant(r.shear * s))),
    "translate_x": lambda r, h, w, s: affine_matrix((0, 0), shift=(int(r.shift(w) * s), 0)),
    "translate_y": lambda r, h, w, s: affine_matrix((0, 0), shift=(0, int(r.shift(h) * s))),
    "rotate": lambda r, h, w, s: affine_matrix((w / 2, h / 2), degrees=-r.degrees * s),
}
RECOLORS: dict[str, Callable[[Ranges, Array, float], Array]] = {
    "identity": lambda r, pixels, s: pixels,
    "brightness": lambda r, pixels, s: color.scale_brightness(pixels, 1 + r.factor * s),
    "color": lambda r, pixels, s: color.scale_saturation(pixels, 1 + r.factor * s),
    "contrast": lambda r, pixels, s: color.scale_contrast(pixels, 1 + r.factor * s),
    "sharpness": lambda r, pixels, s: color.scale_sharpness(pixels, 1 + r.factor * s),
    "posterize": lambda r, pixels, s: color.posterize(pixels, 8 - round(r.bits * abs(s))),
    "solarize": lambda r, pixels, s: color.solarize(pixels, 255 * (1 - abs(s))),
    "auto_contrast": lambda r, pixels, s: color.stretch_contrast(pixels),
    "equalize": lambda r, pixels, s: color.equalize(pixels),
}
_CHANGES = (*WARPS, *RECOLORS)


def _slant(slope: float) -> float:
    return math.degrees(math.atan(slope))


@kernel(ops.RandAugment, ops.TrivialAugmentWide)
def policy(op: ops.RandAugment | ops.TrivialAugmentWide, chain: Chain) -> None:
    colorable(chain, op.field)
    chain.notes.implementations |= UNUSUAL_PATHS
    add_move(chain, op.field, _follow_policy, Moves.WARP | Moves.RECOLOR)


def _follow_policy(op: ops.RandAugment | ops.TrivialAugmentWide, scene: Scene, rng: Rng) -> None:
    bins = op.num_magnitude_bins
    ranges, count, magnitude = (
        (RAND_AUGMENT, op.num_ops, op.magnitude)
        if isinstance(op, ops.RandAugment)
        else (WIDE, 1, None)
    )
    for _ in range(count):
        change = _CHANGES[rng.below(len(_CHANGES))]
        strength = (rng.below(bins) if magnitude is None else magnitude) / (bins - 1)
        strength *= -1 if rng.chance(0.5) else 1
        if change in WARPS:
            matrix = WARPS[change](ranges, *scene.size, strength)
            scene.warp(matrix, scene.size, op.interpolation, fixed(op.fill))
        else:
            scene.rgb = RECOLORS[change](ranges, scene.rgb, strength)
