"""The steps that decode a recording and crop it, which can be fused."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from feedline import ops
from feedline._wire.tensors import Array
from feedline_service.core.doubts import doubt
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.fields.sound import Sound
from feedline_service.media.audio.waveforms import Undecoded, check_values
from feedline_service.transforms.steps import DecodeFile, OnField, Postponing


@dataclass(frozen=True)
class DecodeAudio(DecodeFile):
    op: ops.DecodeAudio = dataclasses.field(repr=False)
    sound: Sound = dataclasses.field(repr=False)
    limits: Limits = dataclasses.field(repr=False)
    rates_met: set[int] = dataclasses.field(repr=False)

    @property
    def touches(self) -> set[str]:
        return {self.field, *filter(None, [self.op.rate_field])}

    @property
    def needs(self) -> set[str]:
        return {self.field}

    def run(self, sample: Sample, rng: Rng) -> None:
        op = self.op
        found = Undecoded.of(sample[self.field], self.limits, op.sample_rate, op.mono)
        sample[self.field] = self._result(found)
        for key in (op.rate_field, self.sound.sample_rate):
            if isinstance(key, str):
                sample[key] = np.array(found.rate, np.int64)
        self.rates_met.add(found.rate)
        if len(self.rates_met) > 1 and not op.rate_field:
            doubt(
                f"the recordings differ in rate, and {self.origin.label} leaves them so; give it a "
                "sample_rate, or a rate_field that tells each one's"
            )

    def _result(self, found: Undecoded) -> Undecoded | Array:
        return found.compute()


class DecodeAudioLazily(DecodeAudio, Postponing):
    def _result(self, found: Undecoded) -> Undecoded | Array:
        return found if found.has_exact_parts else found.compute()


@dataclass(frozen=True)
class CropAudio(OnField):
    seconds: float
    position: str
    sound: Sound = dataclasses.field(repr=False)
    limits: Limits = dataclasses.field(repr=False)

    @property
    def is_random(self) -> bool:
        return self.position == "random"

    def run(self, sample: Sample, rng: Rng) -> None:
        whole, count = sample[self.field], samples_in(self.seconds, self.sound.rate_in(sample))
        *channels, length = whole.shape
        check_values(count * max(channels, default=1), self.limits)
        spare = max(length - count, 0)
        first = rng.below(spare + 1) if self.is_random else spare // 2 * (self.position == "center")
        is_lazy = isinstance(whole, Undecoded)
        kept = whole.part(first, count).compute() if is_lazy else whole[..., first : first + count]
        if length < count:
            kept, short = np.zeros((*channels, count), np.float32), kept
            kept[..., :length] = short
        sample[self.field] = kept


def samples_in(seconds: float, rate: int) -> int:
    return max(round(seconds * rate), 1)
