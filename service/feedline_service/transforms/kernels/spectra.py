"""Ops that turn a waveform into log-mel features, as torchaudio, Whisper or Kaldi defines them."""

import dataclasses
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.ops.spectra import MAX_FRAME
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.media.audio.dither import dithered
from feedline_service.media.audio.framing import Framing
from feedline_service.media.audio.mel import MelAnalysis
from feedline_service.media.audio.spectral_tables import mel_filters, window_named
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.sounds import waveform
from feedline_service.transforms.steps import OnField

_USUAL_RATE = 16_000
_KALDI_BANDS = 23
_KALDI_FLOOR = 2.0**-23


@kernel(ops.LogMel)
def log_mel(op: ops.LogMel, chain: Chain) -> None:
    given = op._settings()
    rate, size = _rate_of(chain, op.field, given["sample_rate"]), given["n_fft"]
    low, high = given["f_min"], rate // 2 if given["f_max"] is None else given["f_max"]
    _check_range(low, high, rate, "f_min and f_max")
    window = window_named(given["window"], given["win_length"], is_periodic=True)
    if given["normalized"]:
        window /= math.sqrt(math.fsum(window * window))
    decibels = 20 / given["power"] / math.log(10)
    gain = {"natural": 1.0, "log10": 1 / math.log(10), "decibels": decibels}[given["log"]]
    scale, equal_areas = given["mel_scale"], given["norm"] == "slaney"
    analysis = MelAnalysis(
        window.astype(np.float32),
        size,
        given["hop_length"],
        mel_filters(given["bands"], size, rate, low, high, scale, equal_areas),
        given["log_floor"],
        given["log_offset"],
        gain,
        takes_magnitudes=given["power"] == 1,
    )
    framing, depth = _as_in_torch(given), given["top_db"] and given["top_db"] * gain / decibels
    step = LogMel(op.field, analysis, framing, chain.limits, depth, op.preset == "whisper")
    _add(step, chain, rate, "n_fft")


def _as_in_torch(given: dict[str, Any]) -> Framing:
    size, length, hop, mode = (given[k] for k in ("n_fft", "win_length", "hop_length", "pad_mode"))
    margin = size // 2 if given["center"] else 0
    # Torch centres a short window among the FFT's zeros. Moving it there changes only phases.
    start = (size - length) // 2 - margin
    first_at = size - 2 * margin + (hop if given["preset"] else 0)  # Whisper drops its last frame.
    least = {"reflect": margin + 1, "circular": max(margin, 1)}.get(mode, 1)
    return Framing(length, hop, start, first_at, mode, least)


@kernel(ops.Fbank)
def fbank(op: ops.Fbank, chain: Chain) -> None:
    rate = _rate_of(chain, op.field, op.sample_rate or op.sample_frequency)
    length, hop = (int(round(rate * ms / 1000, 6)) for ms in (op.frame_length, op.frame_shift))
    for name, count, least in (("frame_length", length, 2), ("frame_shift", hop, 1)):
        if not least <= count <= MAX_FRAME:
            raise SpecError(
                f"{name} is in milliseconds, and comes to {count:,} samples at {rate:,} Hz; it "
                f"should come to between {least} and {MAX_FRAME:,}"
            )
    size = 1 << (length - 1).bit_length() if op.round_to_power_of_two else length
    high = op.high_freq if op.high_freq > 0 else rate / 2 + op.high_freq
    _check_range(op.low_freq, high, rate, "low_freq and high_freq")
    bands = op.bands or op.num_mel_bins or _KALDI_BANDS
    analysis = MelAnalysis(
        window_named(op.window_type, length, is_periodic=False).astype(np.float32),
        size,
        hop,
        mel_filters(bands, size, rate, op.low_freq, high, "kaldi"),
        _KALDI_FLOOR,
        scale=op.scale,
        preemphasis=op.preemphasis_coefficient,
        removes_mean=op.remove_dc_offset,
        has_energy=op.use_energy,
        takes_magnitudes=not op.use_power,
    )
    framing = Framing(length, hop, 0, length)
    if not op.snip_edges:
        framing = Framing(length, hop, hop // 2 - length // 2, hop - hop // 2, "symmetric")
    step = Fbank(op.field, analysis, framing, chain.limits, op.dither / op.scale, op.energy_floor)
    _add(step, chain, rate, "frame_length")


def _rate_of(chain: Chain, name: str, given: int | None) -> int:
    sound = chain.field(name).sound
    return given or (sound and sound.fixed_rate) or _USUAL_RATE


def _check_range(low: float, high: float, rate: int, names: str) -> None:
    if not low + 1 <= high <= rate / 2:
        raise SpecError(
            f"{names} give {low:,g} to {high:,g} Hz, but should rise to no more than "
            f"{rate / 2:,g}, which is half the rate"
        )


def _add(step: "Features", chain: Chain, rate: int, finer: str) -> None:
    field, sound = waveform(chain, step.field, needs=rate)
    if empty := step.analysis.filters.empty:
        chain.notes.warnings.append(
            f"{chain.origin.label} has {empty} band(s) too narrow to hold any frequency of its "
            "FFT, which will be constant; unless a model expects that, lower bands or raise "
            + finer
        )
    chain.notes.implementations |= step.analysis.implementations
    shape = field.shape
    if shape:
        if (length := shape[-1]) is not None and (complaint := step.unless_long_enough(length)):
            raise SpecError(complaint)
        shape = (*shape[:-1], *step.sides(length and step.framing.count(length)))
    sound = replace(sound, hop=step.framing.hop, time_axis=step.time_axis, bands=step.analysis.rows)
    chain.add(step, {step.field: replace(field, shape=shape, layout=None, sound=sound)})


@dataclass(frozen=True)
class Features(OnField):
    """Each channel is taken by itself."""

    analysis: MelAnalysis = dataclasses.field(repr=False)
    framing: Framing = dataclasses.field(repr=False)
    limits: Limits = dataclasses.field(repr=False)
    time_axis = -1

    def sides(self, frames: Any) -> tuple[Any, Any]:
        rows = self.analysis.rows
        return (rows, frames) if self.time_axis == -1 else (frames, rows)

    def unless_long_enough(self, length: int) -> str | None:
        if length >= (shortest := self.framing.shortest):
            return None
        return (
            f"the waveform has {length:,} samples, and these features need at least {shortest:,}; "
            "pad it with crop_audio, or filter by duration"
        )

    def run(self, sample: Sample, rng: Rng) -> None:
        *channels, length = (samples := sample[self.field]).shape
        if complaint := self.unless_long_enough(length):
            raise BadSampleError(complaint)
        shape = (*channels, *self.sides(self.framing.count(length)))
        if excess := self.limits.excess("max_sample_bytes", math.prod(shape) * 4):
            raise BadSampleError(f"the features would take {excess}")
        features = np.empty(shape, np.float32)
        for channel, plane in zip(
            samples.reshape(-1, length), features.reshape(-1, *shape[-2:]), strict=True
        ):
            rows = plane if self.time_axis == -1 else plane.T
            self.analysis.fill(rows, self.framing.covered(self._prepared(channel, rng)))
            if math.isnan(peak := plane.max()):
                raise BadSampleError("the waveform holds NaN, infinity or values far beyond 1")
            self._finish(rows, peak)
        sample[self.field] = features

    def _prepared(self, samples: Array, rng: Rng) -> Array:
        return samples

    def _finish(self, rows: Array, peak: np.float32) -> None:
        pass


@dataclass(frozen=True)
class LogMel(Features):
    depth: float | None
    """How far below the peak a value may be."""
    is_whisper: bool

    def _finish(self, rows: Array, peak: np.float32) -> None:
        if self.depth:
            # NumPy compares with a row several times as fast as with one number.
            np.maximum(rows, np.full(rows.shape[1], peak - np.float32(self.depth)), out=rows)
        if self.is_whisper:
            rows += np.float32(4)
            rows *= np.float32(0.25)


@dataclass(frozen=True)
class Fbank(Features):
    dither: float
    energy_floor: float
    time_axis = -2

    @property
    def is_random(self) -> bool:
        return self.dither > 0

    def _prepared(self, samples: Array, rng: Rng) -> Array:
        return dithered(samples, self.dither, rng.bits()) if self.dither else samples

    def _finish(self, rows: Array, peak: np.float32) -> None:
        if self.analysis.has_energy and self.energy_floor:
            rows[0] = np.maximum(rows[0], np.float32(math.log(self.energy_floor)))
