"""What every op on a waveform asks of its field."""

from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample, Shape
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.fields.sound import Sound
from feedline_service.transforms.chain import Chain
from feedline_service.transforms.steps import OnField

_MOST_CHANNELS = 64
_DECLARE = "declare its sample_rate in the fields or outputs that make it"


def waveform(chain: Chain, name: str, needs: int | None = None) -> tuple[Field, Sound]:
    """The field as float32 `[samples]` or `[channels, samples]`, at the rate that an op `needs`."""
    field = chain.field(name)
    if field.kind is BYTES or (field.kind and field.kind.only_for):
        raise SpecError(f"{name!r} is still a file; put decode_audio before this op")
    field, label = chain.numbers(name), chain.origin.label
    if not (sound := field.sound):
        if not needs:
            raise SpecError(f"the rate of {name!r} is not known; {_DECLARE}")
        chain.notes.warnings.append(f"{label} takes {name!r} to be at {needs:,} Hz; {_DECLARE}")
        sound = Sound(needs)
    if sound.hop:
        raise SpecError(f"{name!r} is features already, not a waveform; move this op earlier")
    if complaint := _unless_fit(field.dtype, field.shape, sound.fixed_rate, needs):
        raise SpecError(f"{name!r} {complaint}")
    checked = replace(sound, sample_rate=needs or sound.sample_rate)
    result = replace(field, kind=ARRAY, dtype="float32", sound=checked)
    if result != field or field.shape is None:
        chain.add(AsWaveform(name, sound, needs), {name: result})
    return result, checked


@dataclass(frozen=True)
class AsWaveform(OnField):
    """Checks what could not be known before a sample came."""

    sound: Sound
    needs_rate: int | None

    def run(self, sample: Sample, rng: Rng) -> None:
        values: Array = sample[self.field]
        rate = self.sound.rate_in(sample)
        if complaint := _unless_fit(values.dtype.name, values.shape, rate, self.needs_rate):
            raise SpecError(f"{self.origin.label}: {self.field!r} {complaint}")
        if not values.size:
            raise BadSampleError("the waveform is empty")
        sample[self.field] = values.astype(np.float32, copy=False)


def _unless_fit(
    dtype: str | None, shape: Shape | None, rate: int | None, needs: int | None
) -> str | None:
    """What is None is not known yet, and passes."""
    if dtype and not dtype.startswith("float"):
        return f"is {dtype}, but a waveform is floats from -1 to 1"
    has_channels = shape and len(shape) == 2 and (shape[0] or 1) <= _MOST_CHANNELS
    if shape is not None and len(shape) != 1 and not has_channels:
        return f"has shape {list(shape)}, but a waveform is [samples] or [channels, samples]"
    if rate and needs not in (None, rate):
        return f"is at {rate:,} Hz, but this needs {needs:,}; give decode_audio that sample_rate"
    return None
