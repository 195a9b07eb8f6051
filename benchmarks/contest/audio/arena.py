"""The contenders on speech, and how each is checked and warmed up."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from contenders.audio.recipe import BANDS, FRAMES_A_SECOND, Recipe
from contest.audio.likeness import DECIBELS, decibels_off
from contest.forgiving import ForgivingArena, Race

ENVIRONMENT = ".venv-peers-audio"
# Each one's title, module, and departure from the recipe.
OURS = {
    "feedline": ("Feedline", "feedline", {}),
    "tcp": ("Feedline over TCP", "feedline", {"transport": "tcp"}),
}
DATALOADERS = {
    "lhotse": ("Lhotse", "lhotse", {}),
    "torchaudio": ("torchaudio", "torchaudio", {}),
    "transformers": ("transformers", "transformers", {}),
}
PEERS = DATALOADERS | {"dali": ("DALI on the CPU", "dali", {})}
ALL = OURS | PEERS
PEERS_SHARE_OF_AN_EPOCH = 0.2


@dataclass
class AudioRace(Race):
    folder: str
    decibels_off: dict[str, float] = field(default_factory=dict)
    padding: dict[str, float] = field(default_factory=dict)
    """As a share of the batches' values."""

    def recipe(self, name: str, **changes: object) -> dict:
        return asdict(Recipe(self.folder, **ALL[name][2])) | changes


class AudioArena(ForgivingArena):
    ours: ClassVar = OURS
    contenders: ClassVar = {
        name: (f"audio.{module}", ENVIRONMENT if name in PEERS else None)
        for name, (_, module, _) in ALL.items()
    }

    def race(self, folder: str, names: Sequence[str]) -> AudioRace:
        race = AudioRace(folder)
        for name in names:
            self.enter(race, name)
        seconds = self.options.seconds
        race.runs = self.interleave(partial(self.turn, race, name, seconds) for name in race.setups)
        self.leave(race)
        return race

    def uses_torchcodec(self, name: str) -> bool:
        return name in DATALOADERS

    def rate(self, name: str, seconds: float, *lead_in_batches: int) -> float:
        return super().rate(name, seconds, *lead_in_batches) / FRAMES_A_SECOND

    def reads(self, race: AudioRace, name: str, setup: str) -> bool:
        race.unlike.pop(name, None)
        with tempfile.TemporaryDirectory() as scratch:
            recipe, file = race.recipe(name, is_random=False), f"{scratch}/0.npy"
            if failure := self.player(name).call("save_first", recipe, setup, file):
                self.note_failure(race, name, failure)
                return False
            first = Recipe(race.folder).utterances()[0]
            race.decibels_off[name] = off = decibels_off(first.file, np.load(file))
        if off > DECIBELS:
            race.unlike[name] = off
        return True

    def warm_up(self, race: AudioRace, name: str) -> None:
        """Feedline's padding has a target, so it is that of a whole epoch."""
        epoch = sum(each.frames for each in Recipe(race.folder).utterances())
        frames = epoch if name in OURS else int(epoch * PEERS_SHARE_OF_AN_EPOCH)
        race.padding[name] = 1 - BANDS / self.player(name).call("values_per_sample", frames)
