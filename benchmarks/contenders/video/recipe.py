"""The work that every contender is given, and the draws for one clip."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from contenders.recipe import draw_window

FRAMES, STRIDE = 16, 4
SPAN = STRIDE * (FRAMES - 1) + 1


@dataclass(frozen=True)
class Recipe:
    """A clip, with one random resized crop and one flip for all its frames, as floats to 1."""

    folder: str
    start: Literal["random", "keyframe", "center"] = "random"
    """`center` draws nothing and resizes whole frames, so that the pixels can be compared."""
    seek_mode: Literal["exact", "approximate"] = "exact"
    """torchcodec's."""
    transport: Literal["tcp", "shared"] = "shared"
    """How Feedline's batches reach the trainer."""

    @property
    def is_random(self) -> bool:
        return self.start != "center"

    @property
    def batch(self) -> int:
        return 8 if self.is_random else 1

    def files(self) -> list[str]:
        return sorted(map(str, Path(self.folder).glob("*/*")))

    def frames_among(self, count: int) -> list[int]:
        """Each only once, so a short video has fewer, and its last is repeated after resizing."""
        room = max(count - SPAN, 0)
        start = random.randint(0, room) if self.is_random else room // 2
        return sorted({min(number, count - 1) for number in range(start, start + SPAN, STRIDE)})

    def window_in(self, rows: int, columns: int) -> tuple[int, int, int, int]:
        return draw_window(rows, columns) if self.is_random else (0, 0, rows, columns)

    def flips(self) -> bool:
        return self.is_random and random.random() < 0.5
