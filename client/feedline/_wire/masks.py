"""Instance masks as they travel: the bits of each one's bounding window, and nothing else."""

from collections.abc import Iterator, Sequence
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
        for mask, (span, top, left, height, width) in zip(masks, self.patches(), strict=True):
            bits = np.unpackbits(self.data[span], count=height * width)
            mask[top : top + height, left : left + width] = bits.reshape(height, width)
        return masks

    def patches(self) -> Iterator[tuple[slice, int, int, int, int]]:
        """For each mask, where its bits lie in `data`, and its top, left, height and width."""
        end = _WINDOW_BYTES * self.shape[0]
        windows = np.frombuffer(self.data[:end].tobytes(), "<i4").reshape(-1, 4)
        for top, left, height, width in windows.tolist():
            start, end = end, end + -(-height * width // 8)
            yield slice(start, end), top, left, height, width


def pack_masks(patches: Sequence[tuple[int, int, Array]]) -> bytes:
    """Each patch is its top, its left and its pixels."""
    windows = np.array([(top, left, *pixels.shape) for top, left, pixels in patches], "<i4")
    return b"".join([windows.tobytes(), *(np.packbits(pixels).tobytes() for *_, pixels in patches)])
