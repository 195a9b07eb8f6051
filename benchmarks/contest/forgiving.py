"""Checks, starts and times the contenders. A peer that fails on a row is left out of that row."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from contest.arena import Arena, Runs, say
from contest.player import Player
from harness import CORES


@dataclass(kw_only=True)
class Race(ABC):
    """One row's data, and what has been found on it."""

    setups: dict[str, str] = field(default_factory=dict)
    """Of those that are running."""
    runs: Runs = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    unlike: dict[str, float] = field(default_factory=dict)
    """By how much. These are timed all the same, since that can only favour a peer."""

    @abstractmethod
    def recipe(self, name: str, **changes: object) -> dict: ...


class ForgivingArena(Arena):
    ours: ClassVar[Container[str]]

    def new_player(self, name: str, **variables: str) -> Player:
        if self.options.ffmpeg and self.uses_torchcodec(name):  # The others bring their own.
            variables["LD_LIBRARY_PATH"] = str(self.options.ffmpeg.absolute())
        return super().new_player(name, **variables)

    def enter(self, race: Race, name: str) -> None:
        """Leaves it running in its best set-up."""
        player = self.player(name)  # A library that does not load is no file's fault.
        with self._forgiving(race, name):
            setups = player.call("setups", race.recipe(name))
            if not self.reads(race, name, setups[0]):
                return
            if self.options.trials and len(setups) > 1:
                setups.sort(key=lambda setup: -self._trial(race, name, setup))
                if not self.reads(race, name, setups[0]):
                    return
            self._start(race, name, setups[0])

    def turn(self, race: Race, name: str, seconds: float) -> dict[str, float]:
        with self._forgiving(race, name):
            if name in race.setups:
                return {name: self.rate(name, seconds, CORES)}
        return {}

    def leave(self, race: Race) -> None:
        for name in race.setups:
            self.player(name).call("close")

    def rate(self, name: str, seconds: float, *lead_in_batches: int) -> float:
        return self.player(name).call("turn", seconds, *lead_in_batches)["rate"]

    @abstractmethod
    def uses_torchcodec(self, name: str) -> bool: ...

    @abstractmethod
    def reads(self, race: Race, name: str, setup: str) -> bool:
        """Compares its output with a reference's, and notes a difference or a failure."""

    @abstractmethod
    def warm_up(self, race: Race, name: str) -> None: ...

    def note_failure(self, race: Race, name: str, failure: str) -> None:
        race.setups.pop(name, None)
        race.failures[name] = failure
        say(f"{name} cannot read it: {failure if name in self.ours else _gist(failure)}")

    def _start(self, race: Race, name: str, setup: str) -> None:
        race.setups[name] = setup
        self.player(name).call("start", race.recipe(name), setup)
        self.warm_up(race, name)

    def _trial(self, race: Race, name: str, setup: str) -> float:
        self._start(race, name, setup)
        rate = self.rate(name, self.options.seconds)
        say(f"trial: {name} ({setup}): {rate:,.1f}")
        return rate

    @contextlib.contextmanager
    def _forgiving(self, race: Race, name: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.note_failure(race, name, str(error))
            self.end_player(name)


def _gist(failure: str) -> str:
    """The last line that names an error, past any stack of C++ frames."""
    lines = failure.strip().splitlines()
    telling = [line for line in lines if "error" in line.lower() or "Assert" in line]
    return (telling or lines)[-1].strip()[:200]
