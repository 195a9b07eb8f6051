"""The arithmetic of steps, on which client and server must agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from feedline._errors import UsageError

Last = Literal["keep", "pad", "drop"]
MOST_STARTS_LETTERS = 32_000
_START = re.compile(r"[0-9]{1,9}\.-?[0-9]{1,40}")


@dataclass(frozen=True)
class Address:
    """Where one rank's batch lies. `offset` counts the positions of the order before its step."""

    seed: int
    epoch: int
    offset: int
    batch_size: int
    rank: int
    world_size: int
    starts: str = ""
    """Where the pools of a mix stand, in a run whose mix has changed. See `write_starts`."""

    def stated(self) -> dict[str, Any]:
        """As a request and its batches give it. Older servers know nothing of `starts`."""
        return {key: value for key, value in vars(self).items() if value != ""}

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


def write_starts(keys: Sequence[int], shifts: Sequence[int]) -> str:
    """For each pool, the key that shuffles its passes, and the turns that it is ahead by.

    In a mix that has never changed, the keys count from 0 and no pool is ahead.
    """
    is_unchanged = list(keys) == list(range(len(keys))) and not any(shifts)
    return "" if is_unchanged else "_".join(map("{}.{}".format, keys, shifts))


def read_starts(starts: str, pools: int) -> tuple[list[int], list[int]]:
    if not starts:
        return list(range(pools)), [0] * pools
    if len(parts := starts.split("_")) != pools or not all(map(_START.fullmatch, parts)):
        raise UsageError(
            f"starts is for a mix, and needs a KEY.SHIFT for each of its pools, as in 0.120_2.-35; "
            f"this pipeline has {pools}"
        )
    keys, shifts = zip(*(map(int, part.split(".")) for part in parts), strict=True)
    return list(keys), list(shifts)
