"""Moves HWC pixels by a matrix."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.media.images.processor import without_ipp
from feedline_service.media.images.resize import OPENCV_FILTERS, saturate

_FROM_CENTRES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_CENTRES = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


def warp(
    pixels: Array, matrix: Array, size: tuple[int, int], interpolation: str, fill: Sequence[float]
) -> Array:
    """The 3x3 matrix maps (x, y, 1), measured on pixel edges. `fill` has one value a channel."""
    if pixels.shape[2] > 4:
        planes = [
            warp(pixels[..., [c]], matrix, size, interpolation, [value])
            for c, value in enumerate(fill)
        ]
        return np.concatenate(planes, axis=2)
    if pixels.dtype not in (np.uint8, np.float32):
        floats = pixels.astype(np.float32)
        if interpolation == "nearest" and pixels.dtype.kind in "iu" and (floats != pixels).any():
            raise BadSampleError("a warp cannot keep whole numbers beyond 2**24; number them lower")
        return saturate(warp(floats, matrix, size, interpolation, fill), pixels.dtype)
    centred = _TO_CENTRES @ matrix @ _FROM_CENTRES
    is_affine = not centred[2, :2].any() and centred[2, 2] == 1
    with without_ipp(not is_affine and avoids_ipp(interpolation, pixels.dtype.name)):
        warped = (cv2.warpAffine if is_affine else cv2.warpPerspective)(
            pixels,
            centred[:2] if is_affine else centred,
            size[::-1],
            flags=OPENCV_FILTERS[interpolation],
            borderValue=tuple(fill),
        )
    return warped.reshape(*size, -1)


def avoids_ipp(interpolation: str, dtype: str | None) -> bool:
    """Whether a change of perspective does."""
    return interpolation == "bilinear" and dtype != "uint8"


def affine_matrix(
    centre: tuple[float, float],
    *,
    degrees: float = 0,
    shift: tuple[float, float] = (0, 0),
    scale: float = 1,
    shear: tuple[float, float] = (0, 0),
) -> Array:
    """Shears along x, then y (in degrees); turns clockwise and scales about (x, y); shifts."""
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    slant_x, slant_y = (-math.tan(math.radians(angle)) for angle in shear)
    a, c = cos - sin * slant_y, sin + cos * slant_y
    b, d = a * slant_x - sin, c * slant_x + cos
    x, y = centre
    return np.array(
        [[a, b, x + shift[0] - a * x - b * y], [c, d, y + shift[1] - c * x - d * y], [0, 0, 1]]
    )
