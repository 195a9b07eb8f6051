"""The finishing steps that see a whole column, since their arguments differ by sample."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._wire.buffers import Allocate
from feedline._wire.masks import PackedMasks
from feedline._wire.tensors import Array


def window_of(images: Array, window: Sequence[int], axis: int) -> Array:
    """A view of an image or a stack, channels last. `axis` is where its channels are now."""
    top, left, height, width = window
    return np.moveaxis(images, axis, -1)[..., top : top + height, left : left + width, :]


def _expand_masks(column: list[PackedMasks], allocate: Allocate) -> list[Array]:
    return [sample.expand(allocate) for sample in column]


def _erase(
    column: Any, _: Allocate, *, drawn: Sequence[Sequence[int]], fill: Sequence[float], axis: int
) -> Any:
    for image, window in zip(column, drawn, strict=True):
        window_of(image, window, axis)[...] = fill
    return column


def _one_hot(labels: Array, allocate: Allocate, *, classes: int) -> Array:
    rows = allocate((len(labels), classes), np.float32)
    rows.fill(0)
    rows[np.arange(len(labels)), labels] = 1
    return rows


def _mixup(column: Array, allocate: Allocate, *, partners: Sequence[int], weight: float) -> Array:
    out = allocate(column.shape, column.dtype)
    own, other = np.array([weight, 1 - weight], column.dtype)
    for row, partner in enumerate(partners):
        if partner == row:
            out[row] = column[row]
        else:
            np.multiply(column[row], own, out=out[row, ...])
            out[row] += column[partner] * other
    return out


def _cutmix(
    column: Array, _: Allocate, *, partners: Sequence[int], window: Sequence[int], axis: int
) -> Array:
    patches = window_of(column, window, axis)
    patches[...] = patches[list(partners)]
    return column


BATCH_STEPS: dict[str, Callable[..., Any]] = {
    "expand_masks": _expand_masks,
    "erase": _erase,
    "one_hot": _one_hot,
    "mixup": _mixup,
    "cutmix": _cutmix,
}
