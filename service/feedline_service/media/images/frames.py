"""A clip as separate images, any of which may still be lazy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.images.lazy import Lazy, write_into


@dataclass(frozen=True)
class Frames:
    images: Sequence[Lazy | Array]
    """Each once, however often the clip has it. All have one shape."""
    order: Array
    """Their places in `images`, in the shape of the clip's first axes."""

    @classmethod
    def of(cls, clip: "Frames | Array") -> "Frames":
        if isinstance(clip, Frames):
            return clip
        axes = clip.shape[:-3]
        return cls([clip[at] for at in np.ndindex(axes)], np.arange(math.prod(axes)).reshape(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.order.shape, *self.images[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images[0].dtype

    def map(self, change: Callable[[Lazy | Array], Lazy | Array]) -> "Frames":
        return Frames([change(image) for image in self.images], self.order)

    def compute(self) -> Array:
        self.write_into(clip := np.empty(self.shape, self.dtype))
        return clip

    def write_into(self, clip: Array) -> None:
        """Its frames may be views of planes."""
        made: dict[int, Array] = {}
        for at, place in np.ndenumerate(self.order):
            if place in made:
                clip[at] = made[place]
            else:
                write_into(self.images[place], clip[at])
                made[place] = clip[at]


Unmade = Lazy | Frames
