"""The contenders on videos, and how each is checked and warmed up."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from contenders.video.recipe import Recipe
from contest.forgiving import ForgivingArena, Race
from contest.video.copies import video_set
from contest.video.likeness import LEVELS, levels_off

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
class VideoRace(Race):
    videos: Sequence[Path]
    folder: str
    heats: dict[str, float] = field(default_factory=dict)
    """Single turns, which only choose the peers that go on."""

    def recipe(self, name: str, **changes: object) -> dict:
        return asdict(Recipe(self.folder, **ALL[name][2])) | changes


class VideoArena(ForgivingArena):
    ours: ClassVar = OURS
    contenders: ClassVar = {
        name: (f"video.{module}", ENVIRONMENT if name in PEERS else None)
        for name, (_, module, _) in ALL.items()
    }

    def uses_torchcodec(self, name: str) -> bool:
        return ALL[name][1] == "torchcodec"

    def reads(self, race: VideoRace, name: str, setup: str) -> bool:
        race.unlike.pop(name, None)
        for video in race.videos:
            with video_set([video], 1) as folder, tempfile.TemporaryDirectory() as scratch:
                recipe, file = race.recipe(name, folder=folder, start="center"), f"{scratch}/0.npy"
                if failure := self.player(name).call("save_first", recipe, setup, file):
                    self.note_failure(race, name, failure)
                    return False
                if (levels := levels_off(video, np.load(file))) > LEVELS:
                    race.unlike[name] = levels
        return True

    def warm_up(self, race: VideoRace, name: str) -> None:
        if name in OURS:  # The first epoch has a line of its own.
            self.player(name).call("take", len(Recipe(race.folder).files()))
