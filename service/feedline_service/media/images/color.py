"""Colour arithmetic on uint8 HWC images of one channel, or of three in RGB order."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from feedline._wire.tensors import Array

LEVELS = np.arange(256, dtype=np.float32)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def map_levels(pixels: Array, table: ArrayLike) -> Array:
    """`table` gives each level's new value, in one column or in one for each channel."""
    levels = np.rint(table).clip(0, 255).astype(np.uint8).reshape(256, 1, -1)
    return cv2.LUT(pixels, levels).reshape(pixels.shape)


def gray(pixels: Array, channels: int = 1) -> Array:
    levels = pixels if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    return levels if channels == 1 else cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)


def blend(pixels: Array, other: Array, factor: float) -> Array:
    return cv2.addWeighted(pixels, factor, other, 1 - factor, 0).reshape(pixels.shape)


def scale_brightness(pixels: Array, factor: float) -> Array:
    return map_levels(pixels, LEVELS * factor)


def scale_contrast(pixels: Array, factor: float) -> Array:
    return map_levels(pixels, LEVELS * factor + round(cv2.mean(gray(pixels))[0]) * (1 - factor))


def scale_saturation(pixels: Array, factor: float) -> Array:
    return blend(pixels, gray(pixels, pixels.shape[2]), factor)


def scale_sharpness(pixels: Array, factor: float) -> Array:
    smooth = cv2.filter2D(pixels, -1, _SMOOTHING).reshape(pixels.shape)
    smooth[[0, -1]], smooth[:, [0, -1]] = pixels[[0, -1]], pixels[:, [0, -1]]
    return blend(pixels, smooth, factor)


def blur(pixels: Array, size: int, sigma: float) -> Array:
    return cv2.GaussianBlur(pixels, (size, size), sigma).reshape(pixels.shape)


def solarize(pixels: Array, threshold: float) -> Array:
    return map_levels(pixels, np.where(threshold > LEVELS, LEVELS, 255 - LEVELS))


def posterize(pixels: Array, bits: int) -> Array:
    return pixels & np.uint8(0xFF00 >> bits & 0xFF)


def _histograms(pixels: Array) -> list[Array]:
    counts = (cv2.calcHist([pixels], [c], None, [256], [0, 256]) for c in range(pixels.shape[2]))
    return [each.ravel().astype(np.int64) for each in counts]


def stretch_contrast(pixels: Array) -> Array:
    """Each channel's darkest level becomes 0, and its brightest 255."""
    tables = []
    for counts in _histograms(pixels):
        low, high = np.flatnonzero(counts)[[0, -1]]
        tables.append((LEVELS - low) * 255 // (high - low) if high > low else LEVELS)
    return map_levels(pixels, np.stack(tables, axis=1))


def equalize(pixels: Array) -> Array:
    """Flattens each channel's histogram, with Pillow's rounding."""
    tables = []
    for counts in _histograms(pixels):
        step = counts[: np.flatnonzero(counts)[-1]].sum() // 255
        tables.append((counts.cumsum() - counts + step // 2) // step if step else LEVELS)
    return map_levels(pixels, np.stack(tables, axis=1))


def turn_hue(pixels: Array, turn: float) -> Array:
    """Exact, where 8-bit HSV is off by up to 15 levels and differs between processors.

    The colours that share a highest and a lowest level lie on a ring, six times as long as the
    span between those two. Red is at 0, green two spans on, and blue two spans back.
    """
    if pixels.shape[2] == 1:
        return pixels
    red, green, blue = cv2.split(pixels)
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    span = (high - low).astype(np.int16)
    place = (high - red).astype(np.int16) + (green - low) + (blue - low)
    place *= 1 - 2 * (green < blue).view(np.int8)
    place += np.rint(span * np.float32(6 * turn)).astype(np.int16)
    past_cyan = np.abs(place) - 3 * span
    is_bluer = (place < 0) ^ (past_cyan > 0)
    # From cyan to red by way of green: blue falls for a span, red rises, and then green falls.
    way = np.abs(past_cyan)
    way -= (fall := np.minimum(way, span))
    way -= (rise := np.minimum(way, span))
    green, blue = high - way.astype(np.uint8), high - fall.astype(np.uint8)
    swap = (green - blue) * is_bluer.view(np.uint8)
    return cv2.merge([low + rise.astype(np.uint8), green - swap, blue + swap])


def nv12_layout(height: int, width: int) -> tuple[int, int]:
    """The rows and the stride of the Y plane."""
    return height + height % 2, -(-width // 16) * 16


def to_nv12(pixels: Array) -> Array:
    height, width, channels = pixels.shape
    rows, stride = nv12_layout(height, width)
    # OpenCV's YUV conversions are limited-range; its YCrCb is the full-range one.
    full = cv2.cvtColor(pixels.repeat(3 // channels, axis=2), cv2.COLOR_RGB2YCrCb)
    even = np.pad(full[..., [2, 1]], ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    chroma = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    planes = np.zeros((rows * 3 // 2, stride), np.uint8)
    planes[:height, :width] = full[..., 0]
    planes[rows:, : width + width % 2] = chroma.reshape(rows // 2, -1)
    return planes.ravel()
