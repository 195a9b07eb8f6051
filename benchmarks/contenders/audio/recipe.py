"""The work that every contender is given, and the draws for one utterance."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import soundfile

RATE, WINDOW, HOP, BANDS = 16_000, 400, 160, 80
FRAMES_A_SECOND = RATE // HOP
# SpecAugment's so many masks along each axis, with no warping of time.
MASKS, MOST_BANDS, MOST_FRAMES = 2, 27, 100
MAX_SECONDS = 200
MANIFEST = "manifest.jsonl"


class Utterance(NamedTuple):
    file: str
    seconds: float

    @property
    def frames(self) -> int:
        return round(self.seconds * RATE) // HOP


@dataclass(frozen=True)
class Features:
    """A batch. Its length is what a trainer counts: the frames that are not padding."""

    values: np.ndarray
    """float32 [utterances, bands, frames]."""
    frames: int

    def __len__(self) -> int:
        return self.frames

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.values

    @property
    def size(self) -> int:
        return self.values.size


@dataclass(frozen=True)
class Recipe:
    """Whisper's log-mel with SpecAugment, in batches of so many seconds with their padding."""

    folder: str
    is_random: bool = True
    """If not, the first batch is the first utterance with no masks, so that it can be compared."""
    transport: Literal["tcp", "shared"] = "shared"
    """How Feedline's batches reach the trainer."""

    @property
    def manifest(self) -> Path:
        return Path(self.folder, MANIFEST)

    @property
    def stored_rate(self) -> int:
        return soundfile.info(self.utterances()[0].file).samplerate

    def utterances(self) -> list[Utterance]:
        lines = map(json.loads, self.manifest.read_text().splitlines())
        found = [Utterance(line["audio_filepath"], line["duration"]) for line in lines]
        return found if self.is_random else found[:1]

    def endless_batches(self) -> Iterator[list[Utterance]]:
        """For a peer that cannot batch by duration. It is sorted once, which costs it nothing."""
        batches = [[]]
        for each in sorted(self.utterances(), key=lambda each: each.seconds):
            if (len(batches[-1]) + 1) * each.seconds > MAX_SECONDS:
                batches.append([])
            batches[-1].append(each)
        while True:
            yield from random.sample(batches, len(batches))

    def masks(self, length: int, most: int) -> list[slice]:
        widths = [random.randint(0, min(most, length)) for _ in range(MASKS * self.is_random)]
        return [slice(start := random.randint(0, length - each), start + each) for each in widths]
