"""The `mix_noise` op, whose noise is a source with an index of its own."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.fields.sound import Sound
from feedline_service.media.audio.libraries import decoders, resampler
from feedline_service.media.audio.waveforms import Undecoded
from feedline_service.sources.reader import Reader, reader_revisions, readers_in
from feedline_service.transforms.chain import Chain, Survey, kernel
from feedline_service.transforms.kernels.audio import unless_a_recording
from feedline_service.transforms.sounds import waveform
from feedline_service.transforms.steps import OnField

_SPARE_SAMPLES = 2  # Resampling rounds a length either way.


@kernel(ops.MixNoise, surveys=True)
def mix_noise(op: ops.MixNoise, chain: Chain) -> None:
    _, sound = waveform(chain, op.field)
    for name, reader in readers_in(op.source):
        if reader.runs_user_code:
            raise SpecError(f"noise must come from files, and {name} runs your own code")
    chain.notes.implementations |= {*decoders(), resampler(), *reader_revisions(op.source)}
    noises = cache(partial(chain.reader, op.source, op.noise_field))
    chain.vocabulary(partial(_surveyed, op, noises))
    warnings = noises().index.summary.about.get("warnings", ())
    chain.notes.warnings += [f"{chain.origin.label}: {warning}" for warning in warnings]
    chain.add(AddNoise(op.field, fixed(op.snr), sound, noises(), op.noise_field), {})


def _surveyed(op: ops.MixNoise, noises: Callable[[], Reader[Any]], survey: Survey) -> Any:
    survey.index(op.source)
    reader, name = noises(), op.noise_field
    if reader.quotas:
        raise SpecError(
            "noise is picked evenly, so weights would be lost; use concat, or put several "
            "mix_noise ops within random_choice"
        )
    if name not in (fields := reader.index.summary.fields):
        raise SpecError(f"the noise has no field {name!r}; {suggest(name, fields)}")
    if complaint := unless_a_recording(fields[name]):
        raise SpecError(f"the noise's {name!r} {complaint}")
    return {"noise": [reader.index.summary.content, len(reader), reader.checksum]}


@dataclass(frozen=True)
class AddNoise(OnField):
    snr: tuple[float, ...]
    sound: Sound = dataclasses.field(repr=False)
    noises: Reader[Any] = dataclasses.field(repr=False)
    noise_field: str = dataclasses.field(repr=False)

    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        signal, noise_id = sample[self.field], rng.below(len(self.noises))
        ratio = 10 ** (rng.uniform(*self.snr) / 10)
        try:
            noise = self._stretch(noise_id, signal.shape[-1], self.sound.rate_in(sample), rng)
        except (BadSampleError, ChangedDataError, FileNotFoundError) as error:
            # The sample is not to blame, so `skip` must not drop it.
            raise DataError(
                f"{self.origin.label} cannot use {self.noises.name(noise_id)}: {error}; mend or "
                "remove it, and put the pipeline again with replace"
            ) from None
        if noise_power := _power(noise):
            scale = math.sqrt(_power(signal) / (ratio * noise_power))
            sample[self.field] = signal + noise * np.float32(scale)

    def _stretch(self, noise_id: int, count: int, rate: int, rng: Rng) -> Array:
        file = self.noises.read(noise_id, rng)[self.noise_field]
        whole = Undecoded.of(file, self.noises.site.limits, rate, mono=True)
        needed = math.ceil((count + _SPARE_SAMPLES) * whole.recording.rate / rate)
        if whole.end is not None and (spare := whole.end - whole.first - needed) > 0:
            return np.resize(whole.part(rng.below(spare + 1), needed).compute(), count)
        noise = whole.compute()
        starts = len(noise) - count + 1 if len(noise) >= count else len(noise)
        return np.resize(np.roll(noise, -rng.below(starts)), count)


def _power(samples: Array) -> float:
    return float(np.square(samples, dtype=np.float64).mean())
