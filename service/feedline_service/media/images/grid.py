"""A stack of images that is padded, cropped and flipped by moving the numbers of its lines."""

import numpy as np

from feedline._specs.values import PaddingMode
from feedline._wire.tensors import Array
from feedline_service.media.images.orientation import Window

try:
    from feedline_service.media.images._gather import gather
except ImportError:
    gather = None  # type: ignore[assignment]

CAN_GATHER = gather is not None
_FILL = -1


class Grid:
    """It has a Scene's moves. Where those take a drawn value, these take one for each image."""

    def __init__(self, pixels: Array) -> None:
        """`pixels` are uint8, NHWC."""
        self._pixels = pixels
        self._fill: Array | None = None
        self._lines = [np.arange(length, dtype=np.int32)[None] for length in pixels.shape[1:3]]

    @property
    def size(self) -> tuple[int, int]:
        return self._lines[0].shape[1], self._lines[1].shape[1]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self._pixels), *self.size, self._pixels.shape[3]

    def crop(self, window: Window) -> None:
        for axis, lines in enumerate(self._lines):
            kept = np.reshape(window[axis], (-1, 1)) + np.arange(window[2 + axis])
            self._lines[axis] = lines[np.arange(len(lines))[:, None], kept]

    def flip(self, axis: int, where: Array) -> None:
        lines = self._lines[axis]
        self._lines[axis] = np.where(where[:, None], lines[:, ::-1], lines)

    def pad(
        self,
        sides: tuple[int, ...],
        fill: tuple[float, ...] = (0.0,),
        mode: PaddingMode = "constant",
    ) -> None:
        if not any(sides):
            return
        if mode == "constant":
            if self._fill is not None:  # There is one mark for padding, so it has one colour.
                settled = Grid(self.into(np.empty(self.shape, np.uint8)))
                self._pixels, self._lines = settled._pixels, settled._lines
            self._fill = np.full(self.shape[3], fill).astype(np.uint8)
        left, top, right, bottom = sides
        for axis, margins in enumerate(((top, bottom), (left, right))):
            # Padded as numbers from 1, so that a constant margin comes out as the mark.
            self._lines[axis] = np.pad(self._lines[axis] - _FILL, ((0, 0), margins), mode) + _FILL

    def into(self, target: Array) -> Array:
        """Writes the images to an NHWC array, or to such a view of another layout."""
        count, _, _, channels = self.shape
        rows, columns = (
            lines.repeat(count // len(lines), axis=0).astype(np.int32, copy=False)
            for lines in self._lines
        )
        fill = np.zeros(channels, np.uint8) if self._fill is None else self._fill
        gather(self._pixels, rows, columns, fill, target)
        return target
