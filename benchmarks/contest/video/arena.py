"""Checks, starts and times the contenders. A peer that fails on a row is left out of that row."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from contenders.video.recipe import Recipe
from contest.arena import Arena, Runs, say
from contest.player import Player
from contest.video.copies import video_set
from contest.video.likeness import LEVELS, levels_off
from harness import CORES

ENVIRONMENT = ".venv-peers-video"
# Each one's title, module, and departure from the recipe.
OURS = {
    "feedline": ("Feedline", "feedline", {}),
    "tcp": ("Feedline over TCP", "feedline", {"transport": "tcp"}),
    "keyframe": ("Feedline, `start: keyframe`", "feedline", {"start": "keyframe"}),
}
PEERS = {
    "torchcodec": ("torchcodec, exact", "torchcodec", {}),
    "approximate": ("torchcodec, approximate", "torchcodec", {"seek_mode": "approximate"}),
    "decord": ("decord", "decord", {}),
    "pyav": ("PyAV", "pyav", {}),
    "dali": ("DALI on the CPU", "dali", {}),
}
ALL = OURS | PEERS


@dataclass
class Race:
    """One row's data, and what has been found on it."""

    videos: Sequence[Path]
    folder: str
    setups: dict[str, str] = field(default_factory=dict)
    """Of those that are running."""
    runs: Runs = field(default_factory=dict)
    heats: dict[str, float] = field(default_factory=dict)
    """Single turns, which only choose the peers that go on."""
    failures: dict[str, str] = field(default_factory=dict)
    unlike: dict[str, float] = field(default_factory=dict)
    """By how many levels. These are timed all the same, since that can only favour a peer."""

    def recipe(self, name: str, **changes: str) -> dict:
        return asdict(Recipe(self.folder, **ALL[name][2])) | changes


class VideoArena(Arena):
    contenders: ClassVar = {
        name: (f"video.{module}", ENVIRONMENT if name in PEERS else None)
        for name, (_, module, _) in ALL.items()
    }

    def new_player(self, name: str, **variables: str) -> Player:
        if self.options.ffmpeg and ALL[name][1] == "torchcodec":  # The others bring their own.
            variables["LD_LIBRARY_PATH"] = str(self.options.ffmpeg.absolute())
        return super().new_player(name, **variables)

    def enter(self, race: Race, name: str) -> None:
        """Leaves it running in its best set-up."""
        player = self.player(name)  # A library that does not load is no file's fault.
        with self._forgiving(race, name):
            setups = player.call("setups", race.recipe(name))
            if not self._reads(race, name, setups[0]):
                return
            if self.options.trials and len(setups) > 1:
                setups.sort(key=lambda setup: -self._trial(race, name, setup))
                if not self._reads(race, name, setups[0]):
                    return
            self._start(race, name, setups[0])

    def turn(self, race: Race, name: str, seconds: float) -> dict[str, float]:
        with self._forgiving(race, name):
            if name in race.setups:
                return {name: self.player(name).call("turn", seconds, CORES)["rate"]}
        return {}

    def leave(self, race: Race) -> None:
        for name in race.setups:
            self.player(name).call("close")

    def _reads(self, race: Race, name: str, setup: str) -> bool:
        race.unlike.pop(name, None)
        for video in race.videos:
            with video_set([video], 1) as folder, tempfile.TemporaryDirectory() as scratch:
                recipe, file = race.recipe(name, folder=folder, start="center"), f"{scratch}/0.npy"
                if failure := self.player(name).call("save_first", recipe, setup, file):
                    self._note(race, name, failure)
                    return False
                if (levels := levels_off(video, np.load(file))) > LEVELS:
                    race.unlike[name] = levels
        return True

    def _start(self, race: Race, name: str, setup: str) -> None:
        player, race.setups[name] = self.player(name), setup
        player.call("start", race.recipe(name), setup)
        if name in OURS:  # The first epoch has a line of its own.
            player.call("take", len(Recipe(race.folder).files()))

    def _trial(self, race: Race, name: str, setup: str) -> float:
        self._start(race, name, setup)
        rate = self.player(name).call("turn", self.options.seconds)["rate"]
        say(f"trial: {name} ({setup}): {rate:,.1f}")
        return rate

    @contextlib.contextmanager
    def _forgiving(self, race: Race, name: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._note(race, name, str(error))
            self.end_player(name)

    def _note(self, race: Race, name: str, failure: str) -> None:
        race.setups.pop(name, None)
        race.failures[name] = failure
        say(f"{name} cannot read it: {failure if name in OURS else _gist(failure)}")


def _gist(failure: str) -> str:
    """The last line that names an error, past any stack of C++ frames."""
    lines = failure.strip().splitlines()
    telling = [line for line in lines if "error" in line.lower() or "Assert" in line]
    return (telling or lines)[-1].strip()[:200]
