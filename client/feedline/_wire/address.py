"""The arithmetic of steps, on which client and server must agree."""

from dataclasses import dataclass, replace
from typing import Literal, Self

Last = Literal["keep", "pad", "drop"]


@dataclass(frozen=True)
class Address:
    """Where one rank's batch lies. `offset` counts the positions of the order before its step."""

    seed: int
    epoch: int
    offset: int
    batch_size: int
    rank: int
    world_size: int

    @property
    def stride(self) -> int:
        return self.batch_size * self.world_size

    def after(self, steps: int) -> Self:
        return replace(self, offset=self.offset + steps * self.stride)

    def steps_left(self, samples: int, last: Last) -> int:
        """The steps from here to the end of the epoch: the same on every rank."""
        whole, rest = divmod(max(samples - self.offset, 0), self.stride)
        return whole + (rest > 0 and last != "drop")

    def step(self, samples: int, last: Last) -> int:
        return replace(self, offset=0).steps_left(samples, last) - self.steps_left(samples, last)

    def positions(self, samples: int) -> range:
        """This rank's positions in the order."""
        end = min(self.offset + self.stride, samples)
        return range(self.offset + self.rank, end, self.world_size)
