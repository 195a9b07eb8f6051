"""Instance masks, each kept as only the window that holds it. Most of a mask is empty."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import Sources
from feedline_service.media.images.warp import warp


class Patch(NamedTuple):
    top: int
    left: int
    pixels: Array

    def trimmed(self) -> "Patch":
        rows, columns = (np.flatnonzero(self.pixels.any(axis=axis)) for axis in (1, 0))
        if not rows.size:
            return Patch(0, 0, self.pixels[:0, :0])
        kept = self.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Patch(self.top + int(rows[0]), self.left + int(columns[0]), kept)


@dataclass(frozen=True)
class Masks:
    """Every method gives what the same move on the dense array would."""

    size: tuple[int, int]
    patches: Sequence[Patch]

    @classmethod
    def of(cls, dense: Array) -> "Masks":
        return cls(
            (dense.shape[1], dense.shape[2]), [Patch(0, 0, mask).trimmed() for mask in dense]
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.patches), *self.size)

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, kept: Array) -> "Masks":
        return Masks(self.size, list(compress(self.patches, kept)))

    def present(self) -> Array:
        return np.array([patch.pixels.any() for patch in self.patches], bool)

    def dense(self, dtype: np.typing.DTypeLike = np.uint8) -> Array:
        masks = np.zeros(self.shape, dtype)
        for mask, (top, left, pixels) in zip(masks, self.patches, strict=True):
            Window(top, left, *pixels.shape).of(mask)[:] = pixels
        return masks

    def reframed(self, frame: Window) -> "Masks":
        """Crops, or pads where the frame reaches outside."""
        patches = []
        for top, left, pixels in self.patches:
            top, left = top - frame.top, left - frame.left
            rows = slice(max(-top, 0), max(frame.height - top, 0))
            kept = pixels[rows, max(-left, 0) : max(frame.width - left, 0)]
            patches.append(
                Patch(max(top, 0), max(left, 0), kept) if kept.size else Patch(0, 0, kept[:0, :0])
            )
        return Masks((frame.height, frame.width), patches)

    def resized(self, height: int, width: int, sources: Sources) -> "Masks":
        rows, columns = sources(self.size[0], height), sources(self.size[1], width)
        patches = []
        for top, left, pixels in self.patches:
            first_row, end_row = rows.searchsorted([top, top + pixels.shape[0]]).tolist()
            first, end = columns.searchsorted([left, left + pixels.shape[1]]).tolist()
            wide = pixels.take(columns[first:end] - left, axis=1)
            patches.append(
                Patch(first_row, first, wide.take(rows[first_row:end_row] - top, axis=0))
            )
        return Masks((height, width), patches)

    def flipped(self, axis: int) -> "Masks":
        patches = []
        for top, left, pixels in self.patches:
            corner = [top, left]
            corner[axis] = self.size[axis] - corner[axis] - pixels.shape[axis]
            patches.append(Patch(corner[0], corner[1], np.flip(pixels, axis)))
        return Masks(self.size, patches)

    def warped(self, matrix: Array, size: tuple[int, int]) -> "Masks":
        patches = []
        for patch in self.patches:
            if patch.pixels.size:
                placed = matrix @ np.array([[1, 0, patch.left], [0, 1, patch.top], [0, 0, 1]])
                pixels = warp(patch.pixels[..., None], placed, size, "nearest", [0])[..., 0]
                patch = Patch(0, 0, pixels).trimmed()
            patches.append(patch if patch.pixels.size else Patch(0, 0, patch.pixels[:0, :0]))
        return Masks(size, patches)
