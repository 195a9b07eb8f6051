"""Colour arithmetic on uint8 HWC images of one channel, or of three in RGB order."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from feedline._wire.tensors import Array

LEVELS = np.arange(256, dtype=np.float32)


def map_levels(pixels: Array, table: ArrayLike) -> Array:
    """`table` gives each level's new value, in one column or in one for each channel."""
    levels = np.rint(table).clip(0, 255).astype(np.uint8).reshape(256, 1, -1)
    return cv2.LUT(pixels, levels).reshape(pixels.shape)


def gray(pixels: Array) -> Array:
    return pixels if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]


def blend(pixels: Array, other: Array, factor: float) -> Array:
    return cv2.addWeighted(pixels, factor, other, 1 - factor, 0).reshape(pixels.shape)


def scale_brightness(pixels: Array, factor: float) -> Array:
    return map_levels(pixels, LEVELS * factor)


def scale_contrast(pixels: Array, factor: float) -> Array:
    return map_levels(pixels, LEVELS * factor + round(cv2.mean(gray(pixels))[0]) * (1 - factor))


def scale_saturation(pixels: Array, factor: float) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    return blend(pixels, cv2.cvtColor(gray(pixels), cv2.COLOR_GRAY2RGB), factor)


def turn_hue(pixels: Array, turn: float) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(int(255 * turn) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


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
