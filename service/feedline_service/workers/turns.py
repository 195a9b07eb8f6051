"""Decides whose task goes next, so that contexts share the workers by time.

A free worker goes to the context that holds the fewest, and among those to the one that has had
the least time. The lanes of one context take turns.

A task cannot be interrupted, so no order helps against tasks that are long or never end. Whoever
they keep from a fair share may go beyond the number of workers, and the system shares the cores.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

LONG_SECONDS = 0.5
_HUNG_SECONDS, _HUNG_TIMES_LONGEST = 3.0, 4
_FEWEST_SPARES = 4
_CREDIT_SECONDS = 0.25  # What a context may catch up on after a pause.
_MOST_CHARGED_SECONDS = 2.0  # Or a slow start would be paid for with minutes of no turn.
_RESTING_REMEMBERED = 1024


@dataclass(eq=False)
class Turn(Generic[T]):
    key: str
    """The context's."""
    lane: Hashable
    task: T
    began: float = math.inf


@dataclass(eq=False)
class _Share(Generic[T]):
    """One context's."""

    lanes: OrderedDict[Hashable, OrderedDict[Turn[T], None]] = field(default_factory=OrderedDict)
    waiting: int = 0
    running: set[Turn[T]] = field(default_factory=set)
    seconds: float = -math.inf
    """The time it has had, on a scale that all share."""
    is_slow: bool = False
    """Its latest task was long, so the next is expected to be."""
    longest: float = 0.0
    """The seconds of its longest task that went well."""


class Turns(Generic[T]):
    def __init__(self, workers: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.workers, self._clock = workers, clock
        self._active: dict[str, _Share[T]] = {}
        self._resting: OrderedDict[str, _Share[T]] = OrderedDict()
        self._running, self._most_seconds = 0, 0.0

    def add(self, turn: Turn[T], *, first: bool = False) -> None:
        if (share := self._active.get(turn.key)) is None:
            share = self._active[turn.key] = self._resting.pop(turn.key, _Share())
        if (lane := share.lanes.get(turn.lane)) is None:
            lane = share.lanes[turn.lane] = OrderedDict()
        lane[turn] = None
        lane.move_to_end(turn, last=not first)
        share.waiting += 1

    def withdraw(self, turn: Turn[T]) -> None:
        """Does nothing unless it is waiting."""
        if (share := self._active.get(turn.key)) and turn in share.lanes.get(turn.lane, ()):
            _remove(share, turn)
            self._rest_if_idle(turn.key)

    def take(self) -> Turn[T] | None:
        """The next that may begin. The caller must `finish` it."""
        if self._running < self.workers:
            shares = [share for share in self._active.values() if share.waiting]
        else:
            shares = list(self._held_up())
        if not shares:
            return None
        share = min(shares, key=lambda each: (len(each.running), each.seconds))
        turn = next(iter(next(iter(share.lanes.values()))))
        share.lanes.move_to_end(turn.lane)
        _remove(share, turn)
        share.running.add(turn)
        share.seconds = max(share.seconds, self._most_seconds - _CREDIT_SECONDS)
        self._most_seconds = max(self._most_seconds, share.seconds)
        self._running, turn.began = self._running + 1, self._clock()
        return turn

    def finish(self, turn: Turn[T], *, went_well: bool = False) -> None:
        share, seconds = self._active[turn.key], self._clock() - turn.began
        share.running.remove(turn)
        share.seconds += min(seconds, _MOST_CHARGED_SECONDS)
        share.is_slow = seconds > LONG_SECONDS
        share.longest = max(share.longest, seconds * went_well)
        self._running -= 1
        self._rest_if_idle(turn.key)

    def waiting(self, key: str | None = None) -> list[Turn[T]]:
        """Of one context, or of all."""
        shares = (share for its_key, share in self._active.items() if key in (None, its_key))
        return [turn for share in shares for lane in share.lanes.values() for turn in lane]

    def is_slow(self, turn: Turn[T]) -> bool:
        """Whether this running task is expected to be long."""
        return self._active[turn.key].is_slow

    def seems_hung(self, turn: Turn[T]) -> bool:
        """Whether this running task has taken far longer than any other of its context."""
        usual = self._active[turn.key].longest
        return self._clock() - turn.began > max(_HUNG_SECONDS, _HUNG_TIMES_LONGEST * usual)

    @property
    def workers_wanted(self) -> int:
        """Spares included."""
        if self._running < self.workers:
            return self.workers
        return min(self._running + sum(self._held_up().values()), self._most_running)

    @property
    def _most_running(self) -> int:
        return self.workers + max(self.workers, _FEWEST_SPARES)

    def _held_up(self) -> dict[_Share[T], int]:
        """Those whom others' long tasks keep from a fair share, and how many each may begin."""
        if len(self._active) < 2 or self._running >= self._most_running:
            return {}
        long_ago = self._clock() - LONG_SECONDS
        long = {
            share: sum(share.is_slow or turn.began < long_ago for turn in share.running)
            for share in self._active.values()
        }
        room = self.workers - self._running + sum(long.values())
        fair = max(self.workers // len(self._active), 1)
        is_last_spare = self._running + 1 == self._most_running  # It is kept for quick tasks.
        return {
            share: count
            for share, own in long.items()
            if (count := min(share.waiting, fair - len(share.running), room - own)) > 0
            and not (is_last_spare and share.is_slow)
        }

    def _rest_if_idle(self, key: str) -> None:
        """A context that pauses between tasks still owes what it has had."""
        if (share := self._active[key]).waiting or share.running:
            return
        self._resting[key] = self._active.pop(key)
        if len(self._resting) > _RESTING_REMEMBERED:
            self._resting.popitem(last=False)


def _remove(share: _Share[T], turn: Turn[T]) -> None:
    del share.lanes[turn.lane][turn]
    if not share.lanes[turn.lane]:
        del share.lanes[turn.lane]
    share.waiting -= 1
