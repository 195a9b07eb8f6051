"""Ops that decode recordings, and change their length, speed and loudness."""

from dataclasses import dataclass, replace

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.values import fixed
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample, Shape
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.stretches import Stretches
from feedline_service.fields.sound import Sound
from feedline_service.media.audio.libraries import decoders, resampler
from feedline_service.media.audio.waveforms import check_values, resampled
from feedline_service.transforms.audio_steps import CropAudio, DecodeAudio, samples_in
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.kernels.decode import unless_a_file
from feedline_service.transforms.sounds import waveform
from feedline_service.transforms.steps import OnField


def unless_a_recording(field: Field) -> str | None:
    return None if isinstance(field.kind, Stretches) else unless_a_file(field)


@kernel(ops.DecodeAudio)
def decode_audio(op: ops.DecodeAudio, chain: Chain) -> None:
    if (file := chain.require(op.field, unless_a_recording)).role:
        raise SpecError(f"{op.field!r} has the role {file.role}, which a recording cannot have")
    if op.rate_field in chain.fields:
        raise SpecError(f"there is a field {op.rate_field!r} already; name another rate_field")
    chain.notes.implementations |= decoders() | ({resampler()} if op.sample_rate else set())
    sound = Sound(op.sample_rate or f"feedline.rate.{chain.origin.path.decode()}")
    changed = {op.field: Field(ARRAY, "float32", (None,) if op.mono else (None, None), sound=sound)}
    changed |= {op.rate_field: Field(ARRAY, "int64")} if op.rate_field else {}
    chain.add(DecodeAudio(op.field, op, sound, chain.limits, set()), changed)


@kernel(ops.CropAudio)
def crop_audio(op: ops.CropAudio, chain: Chain) -> None:
    field, sound = waveform(chain, op.field)
    shape = _lasting(field, sound.fixed_rate and samples_in(op.seconds, sound.fixed_rate))
    result = replace(field, shape=shape, sound=replace(sound, stretch=0.0, seconds=op.seconds))
    chain.add(CropAudio(op.field, op.seconds, op.position, sound, chain.limits), {op.field: result})


def _lasting(field: Field, count: int | None) -> Shape | None:
    return field.shape and (*field.shape[:-1], count)


@kernel(ops.RandomSpeed)
def random_speed(op: ops.RandomSpeed, chain: Chain) -> None:
    (field, sound), slowest = waveform(chain, op.field), min(op.factors)
    chain.notes.implementations.add(resampler())
    sound = replace(sound, stretch=sound.stretch / slowest, seconds=sound.seconds / slowest)
    result = replace(field, shape=_lasting(field, None), sound=sound)
    chain.add(ChangeSpeed(op.field, op.factors, sound, chain.limits), {op.field: result})


@dataclass(frozen=True)
class ChangeSpeed(OnField):
    factors: tuple[float, ...]
    sound: Sound
    limits: Limits

    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        if (factor := self.factors[rng.below(len(self.factors))]) != 1:
            samples, rate = sample[self.field], self.sound.rate_in(sample)
            check_values(int(samples.size / factor), self.limits)
            sample[self.field] = resampled(samples, round(rate * factor), rate)


@kernel(ops.RandomGain)
def random_gain(op: ops.RandomGain, chain: Chain) -> None:
    waveform(chain, op.field)
    chain.add(ChangeGain(op.field, fixed(op.decibels)), {})


@dataclass(frozen=True)
class ChangeGain(OnField):
    decibels: tuple[float, ...]

    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        gain = np.float32(10 ** (rng.uniform(*self.decibels) / 20))
        sample[self.field] = sample[self.field] * gain
