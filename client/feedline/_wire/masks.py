"""Instance masks as they travel: the bits of each one's bounding window, and nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline._wire.buffers import Allocate
from feedline._wire.tensors import Array

_WINDOW_BYTES = 16


class PackedMasks(NamedTuple):
    """One sample's masks."""

    data: Array
    shape: tuple[int, ...]

    def expand(self, allocate: Allocate) -> Array:
        masks = allocate(self.shape, np.uint8)
        masks.fill(0)
        start = _WINDOW_BYTES * len(masks)
        windows = np.frombuffer(self.data[:start].tobytes(), "<i4").reshape(-1, 4)
        for mask, (top, left, height, width) in zip(masks, windows.tolist(), strict=True):
            end = start + -(-height * width // 8)
            bits = np.unpackbits(self.data[start:end], count=height * width)
            mask[top : top + height, left : left + width] = bits.reshape(height, width)
            start = end
        return masks


def pack_masks(patches: Sequence[tuple[int, int, Array]]) -> bytes:
    """Each patch is its top, its left and its pixels."""
    windows = np.array([(top, left, *pixels.shape) for top, left, pixels in patches], "<i4")
    return b"".join([windows.tobytes(), *(np.packbits(pixels).tobytes() for *_, pixels in patches)])
