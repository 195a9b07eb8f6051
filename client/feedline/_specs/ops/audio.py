"""Ops that decode recordings, and work on their waveforms."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from feedline._specs.op import Op
from feedline._specs.source import Source
from feedline._specs.values import (
    AS_DOCUMENT,
    FieldName,
    SampleRate,
    around_zero,
    ascending,
    expecting,
    listed,
    paired,
    parsed_by,
)

_Decibels = Annotated[float, Field(ge=-200, le=200)]
_IN_DECIBELS = expecting("a number of decibels, or [low, high]")


class AudioOp(Op):
    field: FieldName = Field(default="audio", kw_only=True)


class DecodeAudio(AudioOp, name="decode_audio"):
    """Turns a recording into its waveform: float32 from -1 to 1, of shape `[samples]`.

    It resamples to `sample_rate`, and with null each file keeps its own. `mono` averages the
    channels, and without it the shape is `[channels, samples]`. `rate_field` names a new field with
    the waveform's rate, as int64.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("sampling_rate", "sr", "rate"), "use sample_rate"),
        **dict.fromkeys(("downmix", "num_channels"), "use mono"),
    }

    sample_rate: SampleRate | None = None
    mono: bool = True
    rate_field: FieldName | None = Field(default=None, kw_only=True)


class CropAudio(AudioOp, name="crop_audio"):
    """Keeps so many `seconds` of a waveform. A shorter one gets silence at its end.

    `position` is a random place, the `center` or the `start`.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("duration", "length", "size"), "use seconds"),
        "start": "use position",
    }

    seconds: Annotated[float, Field(ge=0.001, le=1e6)]
    position: Literal["random", "center", "start"] = "random"


class RandomSpeed(AudioOp, name="random_speed"):
    """Plays a waveform faster by one of the `factors`, which also moves its pitch, as in Kaldi."""

    factors: Annotated[
        tuple[Annotated[float, Field(ge=0.1, le=10)], ...],
        BeforeValidator(listed),
        Field(min_length=1),
    ] = (0.9, 1.0, 1.1)


class RandomGain(AudioOp, name="random_gain"):
    """Makes a waveform louder or softer, by a number of `decibels` from `[low, high]`.

    One number stands for as much either way. Nothing is clipped.
    """

    decibels: Annotated[
        _Decibels | tuple[_Decibels, _Decibels],
        BeforeValidator(around_zero),
        _IN_DECIBELS,
        AfterValidator(ascending),
    ] = (-6.0, 6.0)


class MixNoise(AudioOp, name="mix_noise"):
    """Adds a random stretch of a random recording from `source`, at a ratio from `snr`.

    `snr` is the signal's power over the noise's in decibels: one number, or `[low, high]`. The
    source's `noise_field` holds its recordings. Noise is made mono, resampled, and repeated if it
    is too short. Nothing is clipped.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("noise", "path"), "give a source, such as {type: audio_folder, path: x}"),
        **dict.fromkeys(("p", "prob"), "put this op within random_apply"),
        "snr_db": "use snr",
    }

    source: Annotated[Source, parsed_by(Source), AS_DOCUMENT]
    snr: Annotated[
        _Decibels | tuple[_Decibels, _Decibels],
        BeforeValidator(paired),
        _IN_DECIBELS,
        AfterValidator(ascending),
    ] = (10.0, 20.0)
    noise_field: FieldName = Field(default="audio", kw_only=True)
