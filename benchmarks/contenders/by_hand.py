"""The recipes for one sample, for loaders that bring no image operations of their own."""

import random
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from contenders.recipe import (
    MEAN,
    SHORTER_SIDE,
    SIZE,
    SMALL_PADDING,
    SMALL_SIZE,
    STD,
    Recipe,
    draw_window,
)

cv2.setNumThreads(0)
_MEAN = np.array(MEAN, np.float32).reshape(3, 1, 1)
_SCALE = 1 / np.array(STD, np.float32).reshape(3, 1, 1)


def with_pillow(recipe: Recipe, file: str) -> np.ndarray:
    """Antialiased. Only the part that is kept gets resized."""
    with Image.open(file) as stored:
        image = stored if stored.mode == "RGB" else stored.convert("RGB")
        if recipe.kind == "train":
            top, left, height, width = draw_window(image.height, image.width)
        else:
            height = width = min(image.size) * SIZE / SHORTER_SIDE
            top, left = (image.height - height) / 2, (image.width - width) / 2
        box = (left, top, left + width, top + height)
        pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box))
    return _maybe_flip(pixels) if recipe.kind == "train" else pixels


def with_opencv(recipe: Recipe, file: str) -> np.ndarray:
    """Not antialiased."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.fromfile(file, np.uint8), flags)
    rows, columns, _ = image.shape
    if recipe.kind == "train":
        top, left, height, width = draw_window(rows, columns)
        return _maybe_flip(cv2.resize(image[top : top + height, left : left + width], (SIZE, SIZE)))
    height, width = (side * SHORTER_SIDE // min(rows, columns) for side in (rows, columns))
    top, left = round((height - SIZE) / 2), round((width - SIZE) / 2)
    return cv2.resize(image, (width, height))[top : top + SIZE, left : left + SIZE]


def library_for(recipe: Recipe) -> tuple[str, Callable[[Recipe, str], np.ndarray]]:
    return ("Pillow", with_pillow) if recipe.antialias else ("OpenCV", with_opencv)


def crop_small(image: np.ndarray) -> np.ndarray:
    padded = cv2.copyMakeBorder(image, *[SMALL_PADDING] * 4, cv2.BORDER_CONSTANT)
    top, left = random.randint(0, 2 * SMALL_PADDING), random.randint(0, 2 * SMALL_PADDING)
    return _maybe_flip(padded[top : top + SMALL_SIZE, left : left + SMALL_SIZE])


def planes(image: np.ndarray) -> np.ndarray:
    return np.array(cv2.split(image))


def normalised(images: np.ndarray) -> np.ndarray:
    """Takes planes. An image at a time, so that it stays in the processor's cache."""
    results = np.empty(images.shape, np.float32)
    for image, result in zip(images, results, strict=True):
        result[:] = image
        result -= _MEAN
        result *= _SCALE
    return results


def _maybe_flip(image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, 1) if random.random() < 0.5 else image
