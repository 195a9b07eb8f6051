"""The two kinds of row: the Kinetics files together, and one file alone."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from contenders.video.feedline import served
from contenders.video.recipe import Recipe
from contest.arena import say
from contest.video.arena import PEERS, VideoArena, VideoRace
from contest.video.copies import video_set

COPIES, NEW_COPIES = 48, 144
# The peers' order has no end, while 48 tiny files would end Feedline's epoch four times a second.
TINY_BYTES, TINY_COPIES = 100_000, 384
FIRST_EPOCH = "first-epoch"
# A heat is short, so the second in it may be the fastest.
FINALISTS, CLOSE = 2, 0.85


def kinetics(arena: VideoArena, videos: Sequence[Path], ours: Sequence[str]) -> VideoRace:
    """All of Feedline's lines take their turns among the same peers'.

    A peer keeps nothing from one epoch to the next, so its first is like any other.
    """
    with video_set(videos, COPIES) as folder, video_set(videos, NEW_COPIES) as new:
        race = VideoRace(videos, folder)
        for name in [*ours, *arena.options.peers]:
            if name != FIRST_EPOCH:
                arena.enter(race, name)
        turns = [partial(arena.turn, race, name, arena.options.seconds) for name in race.setups]
        if FIRST_EPOCH in ours:
            turns.append(partial(first_epoch, Recipe(new)))
        race.runs = arena.interleave(turns)
        arena.leave(race)
    return race


def first_epoch(recipe: Recipe) -> dict[str, float]:
    """Timed from the first batch, so that the workers have started."""
    with served(recipe) as loader:
        next(batches := iter(loader))
        started = time.perf_counter()
        clips = sum(len(batch["video"]) for batch in batches)
        return {FIRST_EPOCH: clips / (time.perf_counter() - started)}


def one_file(arena: VideoArena, video: Path) -> VideoRace:
    """The peers run a heat, and only the fastest go on to take turns with Feedline."""
    seconds = arena.options.seconds / 3
    copies = TINY_COPIES if video.stat().st_size < TINY_BYTES else COPIES
    with video_set([video], copies) as folder:
        race = VideoRace([video], folder)
        for name in arena.options.peers:
            arena.enter(race, name)
            race.heats |= arena.turn(race, name, seconds)
        say("heat: " + ", ".join(f"{name}: {rate:,.1f}" for name, rate in race.heats.items()))
        arena.enter(race, "feedline")
        ranked = sorted(race.setups.keys() & PEERS, key=race.heats.get, reverse=True)[:FINALISTS]
        finalists = [name for name in ranked if race.heats[name] >= CLOSE * race.heats[ranked[0]]]
        turns = [partial(arena.turn, race, name, seconds) for name in ["feedline", *finalists]]
        race.runs = arena.interleave(turns, arena.options.file_rounds)
        arena.leave(race)
    return race
