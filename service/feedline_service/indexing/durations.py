"""Measures how long each sample's sound can last once the ops have run, without decoding it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._specs.batch import BatchSpec
from feedline._specs.explain import misplaced, suggest
from feedline._wire.tensors import Array
from feedline_service.fields.field import Fields
from feedline_service.fields.padding import Padding
from feedline_service.fields.sound import Sound
from feedline_service.indexing.lengths import filled_in, steps_bearing_on, unmeasurable
from feedline_service.sources.audio.durations import AUDIO, LONGEST, durations_of
from feedline_service.sources.reader import Reader, Scan
from feedline_service.transforms.audio_steps import DecodeAudio
from feedline_service.transforms.kernels.flow import Choice, Copy
from feedline_service.transforms.lowered import LoweredChain
from feedline_service.transforms.steps import Rename, Step

PER_SECOND = 1000
"""Durations are kept in whole milliseconds."""
SPREAD = 0.02
"""Durations this close count as one, so that each epoch can put other samples together."""


def timed_fields(batch: BatchSpec, fields: Fields) -> dict[str, Sound]:
    """Of those that come out, if the batch goes by them. The longest counts."""
    sounds = {name: field.sound for name, field in fields.items() if field.sound}
    if name := batch.group_field:
        if batch.max_seconds and name not in sounds:
            reason = f"the pipeline gives no audio called {name!r}; {suggest(name, sounds)}"
            raise misplaced(reason, ("batch", "group_field"))
        sounds = {name: sounds[name]} if name in sounds else {}
    if batch.max_seconds and not sounds:
        raise misplaced(
            "the pipeline gives no audio; add decode_audio, or declare an array's sample_rate",
            ("batch", "max_seconds"),
        )
    return {} if batch.max_tokens else sounds


def durations_after(
    chain: LoweredChain, reader: Reader[Any], sounds: dict[str, Sound], scan: Scan
) -> Array:
    longest, measured = np.zeros(len(reader)), dict[tuple[str, int], Array]()
    for name, sound in sounds.items():
        longest = np.maximum(longest, sound.seconds)
        if sound.stretch:
            if (origin := _origin_of(name, chain.plan.steps)) not in measured:
                measured[origin] = _measure(*origin, chain, reader, scan)
            longest = np.maximum(longest, measured[origin] * sound.stretch)
    lengths = filled_in(_milliseconds(np.nan_to_num(longest)), np.isnan(longest))
    distinct, places = np.unique(lengths, return_inverse=True)
    rounded: Array = _rounded_up(distinct)[places]
    return rounded


def padded_durations(lengths: Array, sound: Sound, padding: Padding) -> Array:
    """What each of these lengths takes in a batch with none longer."""
    if not sound.fixed_rate:
        return lengths
    rate = sound.fixed_rate / (sound.hop or 1)
    steps = np.ceil(np.round(lengths * rate / PER_SECOND, 6)).astype(np.int64)
    padded = np.array(padding.sides(steps, sound.time_axis))
    return np.where(padded > steps, _milliseconds(padded / rate), lengths)


def _milliseconds(seconds: Array) -> Array:
    whole: Array = np.ceil(np.round(seconds * PER_SECOND, 6)).astype(np.int64)
    return whole


def _rounded_up(ascending: Array) -> Array:
    """Each to the longest of the neighbours that count as one with it."""
    rounded, start = ascending.copy(), 0
    while start < len(ascending):
        end = int(ascending.searchsorted(ascending[start] * (1 + SPREAD), side="right"))
        rounded[start:end], start = ascending[end - 1], end
    return rounded


def _origin_of(name: str, steps: Sequence[Step]) -> tuple[str, int]:
    """The field that a sound comes from, and how many steps come before it can be measured."""
    for place, step in reversed(list(enumerate(steps))):
        if (name := _name_before(step, name)) not in step.before:
            return name, place + 1
        if not step.before[name].sound:
            return name, place + (not isinstance(step, DecodeAudio | Choice))
    return name, 0


def _measure(name: str, count: int, chain: LoweredChain, reader: Reader[Any], scan: Scan) -> Array:
    steps = chain.plan.steps
    field = steps[count].before[name] if count < len(steps) else chain.fields[name]
    rate = (field.sound and field.sound.fixed_rate) or 0
    chosen = steps_bearing_on([name], steps[:count])
    if all(isinstance(steps[place], Rename | Copy) for place in chosen):
        for place in reversed(chosen):
            name = _name_before(steps[place], name)
        if name == AUDIO and (known := reader.indexed_measures(LONGEST)) is not None:
            return known[: len(reader)]
        return durations_of(reader, name, scan, rate=rate)
    for place in chosen:
        if steps[place].is_random:
            raise unmeasurable(name, steps[place])
    return durations_of(reader, name, scan, replace(chain, chosen=chosen), rate)


def _name_before(step: Step, name: str) -> str:
    if isinstance(step, Rename):
        return step.former_names.get(name, name)
    return step.field if isinstance(step, Copy) and name in step.copies else name
