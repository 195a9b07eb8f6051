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
        clip, made = np.empty(self.shape, self.dtype), dict[int, Array]()
        targets = clip.reshape(self.order.size, *self.images[0].shape)
        for place, target in zip(self.order.ravel().tolist(), targets, strict=True):
            write_into(made.get(place, self.images[place]), target)
            made[place] = target
        return clip


Unmade = Lazy | Frames
