"""Ops that turn waveforms into the features of speech models, and augment those."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from feedline._specs.explain import misplaced
from feedline._specs.op import Op
from feedline._specs.ops.audio import AudioOp
from feedline._specs.values import Count, Fraction, Positive, SampleRate, Whole, expecting

MAX_FRAME = 1 << 16
_Samples = Annotated[Count, Field(le=MAX_FRAME)]
_Bands = Annotated[Count, Field(le=1024)]
_Masks = Annotated[int, Field(ge=0, le=1000)]
_Hertz = Annotated[float, Field(ge=0)]
_Milliseconds = Annotated[float, Field(gt=0, le=1e6)]

_TORCHAUDIO: Mapping[str, Any] = {
    "bands": 128,
    "n_fft": 400,
    "f_min": 0.0,
    "window": "hann",
    "power": 2,
    "normalized": False,
    "center": True,
    "pad_mode": "reflect",
    "mel_scale": "htk",
    "log": "natural",
    "log_offset": 0.0,
    "log_floor": 1e-10,
}
_WHISPER: Mapping[str, Any] = {
    **_TORCHAUDIO,
    "bands": 80,
    "sample_rate": 16_000,
    "win_length": 400,
    "hop_length": 160,
    "f_max": 8000.0,
    "norm": "slaney",
    "mel_scale": "slaney",
    "log": "log10",
    "top_db": 80.0,
}


def _check_synonyms(op: Op, name: str, other: str) -> None:
    if len({getattr(op, name), getattr(op, other)} - {None}) > 1:
        raise misplaced(f"is another name for {name}, so give only one of them", (other,))


class LogMel(AudioOp, name="log_mel"):
    """Turns a waveform into the log of its mel spectrogram: float32 of shape `[bands, frames]`.

    `preset: whisper` gives Whisper's features, with 80 `bands` or 128, and fixes all else. It does
    not pad to 30 s, which `crop_audio` does.

    With no preset, what is null has its default in torchaudio's `MelSpectrogram`: 128 `bands` (or
    `n_mels`) from 0 Hz to half the rate on the `htk` scale, with no `norm`; an `n_fft` of 400, a
    `hann` window as long, and a hop of half the window; `power` 2; and `center` by `reflect`.
    `sample_rate` is the field's, or else 16,000. Nothing is resampled.

    The result is `log(max(mel + log_offset, log_floor))`, where those are 0 and 1e-10 unless given.
    `log` is `natural` unless it is `log10` or `decibels`. `top_db` raises whatever is more than so
    many decibels below the sample's peak.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("sampling_rate", "sr"), "use sample_rate"),
        **dict.fromkeys(("feature_size", "num_mel_bins", "nfilter"), "use bands"),
        **dict.fromkeys(("pad", "chunk_length", "n_samples"), "put crop_audio before this op"),
        **dict.fromkeys(("window_fn", "wkwargs"), "use window"),
        "fmin": "use f_min",
        "fmax": "use f_max",
        "htk": "use mel_scale",
        "amin": "use log_floor",
        "onesided": "the spectrum is always one-sided",
    }

    preset: Literal["whisper"] | None = None
    bands: _Bands | None = None
    n_mels: _Bands | None = Field(default=None, kw_only=True)
    sample_rate: SampleRate | None = Field(default=None, kw_only=True)
    n_fft: Annotated[_Samples, Field(ge=2)] | None = Field(default=None, kw_only=True)
    win_length: Annotated[_Samples, Field(ge=2)] | None = Field(default=None, kw_only=True)
    hop_length: _Samples | None = Field(default=None, kw_only=True)
    f_min: _Hertz | None = Field(default=None, kw_only=True)
    f_max: _Hertz | None = Field(default=None, kw_only=True)
    window: Literal["hann", "hamming", "blackman", "rectangular"] | None = Field(
        default=None, kw_only=True
    )
    power: Literal[1, 2] | None = Field(default=None, kw_only=True)
    normalized: bool | None = Field(default=None, kw_only=True)
    center: bool | None = Field(default=None, kw_only=True)
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] | None = Field(
        default=None, kw_only=True
    )
    norm: Literal["slaney"] | None = Field(default=None, kw_only=True)
    mel_scale: Literal["htk", "slaney"] | None = Field(default=None, kw_only=True)
    log: Literal["natural", "log10", "decibels"] | None = Field(default=None, kw_only=True)
    log_offset: Annotated[float, Field(ge=0, le=1e30)] | None = Field(default=None, kw_only=True)
    log_floor: Annotated[float, Field(ge=1e-30, le=1e30)] | None = Field(default=None, kw_only=True)
    top_db: Annotated[Positive, Field(le=1000)] | None = Field(default=None, kw_only=True)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        _check_synonyms(self, "bands", "n_mels")
        settings = self._settings()
        for name, usual in _WHISPER.items() if self.preset else ():
            if settings[name] not in (allowed := (usual, 128) if name == "bands" else (usual,)):
                has = f"preset: whisper has {' or '.join(map(str, allowed))}"
                place = "n_mels" if name == "bands" and self.n_mels else name
                raise misplaced(f"{has}, not {settings[name]}; leave out one of the two", (place,))
        if settings["win_length"] > settings["n_fft"]:
            raise misplaced(f"cannot be above n_fft, which is {settings['n_fft']}", ("win_length",))
        return self

    def _settings(self) -> dict[str, Any]:
        """With the defaults, other than those that depend on the field's rate."""
        given = dict(self) | {"bands": self.bands or self.n_mels}
        usual = _WHISPER if self.preset else _TORCHAUDIO
        settings = {key: usual.get(key) if own is None else own for key, own in given.items()}
        length: Any = settings["win_length"] or settings["n_fft"]
        return settings | {
            "win_length": length,
            "hop_length": settings["hop_length"] or length // 2,
        }


class Fbank(AudioOp, name="fbank"):
    """Turns a waveform into Kaldi's log filter-bank features: float32 of shape `[frames, bands]`.

    The options and their defaults are Kaldi's, except that `dither` is 0. There are 23 `bands` (or
    `num_mel_bins`) unless given. `frame_length` and `frame_shift` are in milliseconds, and a
    `high_freq` of 0 or less counts from half the rate. `use_energy` puts each frame's log energy
    before its bands. `sample_rate` (or `sample_frequency`) is the field's, or else 16,000.

    Samples are first multiplied by `scale`. Its default, 32,768, gives the 16-bit range in which
    Kaldi and WeNet see them. Lhotse and k2 leave them from -1 to 1, so for their models give
    `scale: 1`, which lowers the features by 20.79. `dither` is the deviation of Gaussian noise that
    is added to the scaled waveform.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("sampling_rate", "samp_freq"), "use sample_rate"),
        **dict.fromkeys(("n_mels", "num_bins", "num_filters"), "use bands"),
        **dict.fromkeys(("vtln_low", "vtln_high", "vtln_warp"), "there is no VTLN warping"),
        "frame_length_ms": "use frame_length",
        "frame_shift_ms": "use frame_shift",
        "preemph_coeff": "use preemphasis_coefficient",
        "blackman_coeff": "it is always 0.42",
        "raw_energy": "the energy is always taken before pre-emphasis and the window",
        "htk_compat": "the energy always comes first, and without use_energy this changes nothing",
        "use_log_fbank": "the log is always taken",
        "subtract_mean": "subtract it in an op of your own",
        "channel": "decode_audio mixes the channels, or keeps them all with mono: false",
        "min_duration": "filter the source by duration",
    }

    bands: _Bands | None = None
    num_mel_bins: _Bands | None = Field(default=None, kw_only=True)
    sample_rate: SampleRate | None = Field(default=None, kw_only=True)
    sample_frequency: SampleRate | None = Field(default=None, kw_only=True)
    scale: Annotated[float, Field(ge=1e-6, le=1 << 31)] = Field(default=32768.0, kw_only=True)
    frame_length: _Milliseconds = Field(default=25.0, kw_only=True)
    frame_shift: _Milliseconds = Field(default=10.0, kw_only=True)
    dither: Annotated[float, Field(ge=0, le=1e6)] = Field(default=0.0, kw_only=True)
    preemphasis_coefficient: Fraction = Field(default=0.97, kw_only=True)
    remove_dc_offset: bool = Field(default=True, kw_only=True)
    window_type: Literal["povey", "hanning", "hamming", "blackman", "sine", "rectangular"] = Field(
        default="povey", kw_only=True
    )
    round_to_power_of_two: bool = Field(default=True, kw_only=True)
    snip_edges: bool = Field(default=True, kw_only=True)
    low_freq: _Hertz = Field(default=20.0, kw_only=True)
    high_freq: float = Field(default=0.0, kw_only=True)
    use_energy: bool = Field(default=False, kw_only=True)
    energy_floor: Annotated[float, Field(ge=0)] = Field(default=0.0, kw_only=True)
    use_power: bool = Field(default=True, kw_only=True)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        _check_synonyms(self, "bands", "num_mel_bins")
        _check_synonyms(self, "sample_rate", "sample_frequency")
        if self.frame_length < 1 and self.frame_shift < 1:
            raise misplaced("is in milliseconds, not in seconds as in Lhotse", ("frame_length",))
        return self


class SpecAugment(AudioOp, name="spec_augment"):
    """Masks random runs of bands and of frames in features, as SpecAugment does. It does not warp.

    Each of the `frequency_masks` covers from 0 to `frequency_width` bands, by default a third of
    them: 27 of 80. Each of the `time_masks` covers from 0 to `time_width` frames, and no more than
    `time_share` of the sample's. They are set to `fill`: the sample's `mean`, or a number.

    After `log_mel` or `fbank` it knows which axis is time. For an array of your own, give
    `time_axis`: 0 for `[frames, bands]`, and 1 for `[bands, frames]`.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        **dict.fromkeys(("n_freq_masks", "num_feature_masks", "freq_masks"), "use frequency_masks"),
        **dict.fromkeys(
            ("freq_mask_param", "features_mask_size", "freq_width"), "use frequency_width"
        ),
        **dict.fromkeys(("n_time_masks", "num_frame_masks"), "use time_masks"),
        **dict.fromkeys(("time_mask_param", "frames_mask_size"), "use time_width"),
        **dict.fromkeys(("zero_masking", "mask_value"), "use fill"),
        "max_frames_mask_fraction": "use time_share, which is for each mask and not for them all",
        "p": "use time_share for torchaudio's p; for Lhotse's, put this op within random_apply",
        "prob": "put this op within random_apply",
        "iid_masks": "each sample always has masks of its own",
        "time_warp_factor": "time is not warped; random_speed stretches a waveform",
    }

    frequency_masks: _Masks = Field(default=2, kw_only=True)
    frequency_width: Whole | None = Field(default=None, kw_only=True)
    time_masks: _Masks = Field(default=2, kw_only=True)
    time_width: Whole = Field(default=100, kw_only=True)
    time_share: Fraction = Field(default=0.2, kw_only=True)
    fill: Annotated[Literal["mean"] | float, expecting("mean, or a number")] = Field(
        default="mean", kw_only=True
    )
    time_axis: Literal[0, 1, -1, -2] | None = Field(default=None, kw_only=True)
