"""A waveform, or features made from one, as a picture, a caption and something to play."""

import base64
from dataclasses import dataclass

import numpy as np
from PIL import Image

from feedline._wire.tensors import Array
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.sound import Sound
from feedline_service.inspecting.plots import MOST_LANES, draw_spectrogram, draw_waveform
from feedline_service.inspecting.wavs import as_wav, from_wav
from feedline_service.inspecting.wording import counted, rounded, span

_LEAST_WIDTH = 448
_SECONDS_IN_A_TILE, _SECONDS_IF_LARGER = 10, 30
_MOST_VALUES_A_SECOND = 48_000  # With more, less is played, so that a WAV's size has a bound.
_MOST_LIKELY_CHANNELS = 8  # If a user's op gives more rows, they are more likely its own features.
_WAV_URL = "data:audio/wav;base64,"


@dataclass(frozen=True)
class SoundView:
    """The field's picture is a waveform or a spectrogram."""

    seconds: float | None
    """Those that the picture spans, if the rate is known."""
    undrawn: str = ""
    """What the picture leaves out, in words."""
    unplayed: str = ""
    """How what is played differs from the field, in words."""
    wav: str | None = None
    """A waveform's start, as a data URL. A trace has it, and a batch's rows leave it out."""

    def samples(self) -> tuple[Array, int]:
        return from_wav(base64.b64decode((self.wav or "").removeprefix(_WAV_URL)))


@dataclass(frozen=True)
class Plot:
    facts: str
    picture: Image.Image
    sound: SoundView


def plot_sound(name: str, sample: Sample, field: Field, side: int) -> Plot | None:
    """None if the field is no sound. `side` is what a picture in its place would have."""
    if not field.sound or (lanes := _as_lanes(sample[name], field)) is None:
        return None
    sound, facts = field.sound, _facts(lanes, field.sound, sample)
    if not sound.hop:
        return plot_waveform(lanes, _rate(sound, sample), side, f"{facts}, peak {_peak(lanes):.3g}")
    seconds, facts = _seconds(lanes, sound, sample), f"{facts}, {span(lanes)}"
    picture = draw_spectrogram(lanes, _width(side), seconds)
    return Plot(facts, picture, SoundView(seconds, _undrawn(lanes)))


def plot_waveform(channels: Array, rate: int | None, side: int, facts: str) -> Plot:
    seconds = channels.shape[1] / rate if rate else None
    picture, undrawn = draw_waveform(channels, _width(side), seconds), _undrawn(channels)
    if not rate:
        return Plot(facts, picture, SoundView(None, undrawn, "its rate is not known"))
    is_mixed, notes = len(channels) > 2, []
    played = channels[:, : most_samples(rate, 1 if is_mixed else len(channels), side)]
    if played.shape != channels.shape:
        notes.append(f"first {rounded(played.shape[1] / rate)} s played")
    if is_mixed:
        played, notes = played.mean(axis=0, keepdims=True), [*notes, "played in mono"]
    if _peak(played) > 1:
        notes.append("played clipped to -1..1")
    wav = _WAV_URL + base64.b64encode(as_wav(played, rate)).decode()
    return Plot(facts, picture, SoundView(seconds, undrawn, "; ".join(notes), wav))


def most_samples(rate: int, channels: int, side: int) -> int:
    """How many of each channel are played."""
    seconds = _SECONDS_IF_LARGER if _width(side) > _LEAST_WIDTH else _SECONDS_IN_A_TILE
    return seconds * min(rate, max(_MOST_VALUES_A_SECOND // channels, 1))


def pace_of(field: Field, sample: Sample | None, name: str) -> str:
    """What to add to a type: its rate or, given a sample, how long that lasts."""
    if not (sound := field.sound):
        return ""
    if not (rate := _rate(sound, sample or {})):
        return " at its file's rate"
    pace = f" at {rate / sound.hop:.4g} frames/s" if sound.hop else f" at {rate:,} Hz"
    if sample is None:
        return pace
    lanes = _as_lanes(sample[name], field)
    return "" if lanes is None else f"{pace}, {rounded(_seconds(lanes, sound, sample) or 0)} s"


def _as_lanes(value: object, field: Field) -> Array | None:
    """A view with channels first and time last, unless users' code has made it something else."""
    if not (field.sound and isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return None
    axes = 2 if field.sound.hop else 1
    if not value.size or value.ndim not in (axes, axes + 1):
        return None
    lanes = np.moveaxis(value, field.sound.time_axis, -1)
    lanes = lanes[None] if value.ndim == axes else lanes
    if field.shape is None and len(lanes) > _MOST_LIKELY_CHANNELS:
        return None
    return None if field.sound.bands not in (0, lanes.shape[1]) else lanes


def _rate(sound: Sound, sample: Sample) -> int | None:
    return sound.rate_in(sample) if sound.fixed_rate or sound.sample_rate in sample else None


def _seconds(lanes: Array, sound: Sound, sample: Sample) -> float | None:
    rate = _rate(sound, sample)
    return lanes.shape[-1] * (sound.hop or 1) / rate if rate else None


def _facts(lanes: Array, sound: Sound, sample: Sample) -> str:
    facts = [counted(lanes.shape[-1], "frame" if sound.hop else "sample")]
    if seconds := _seconds(lanes, sound, sample):
        facts = [f"{rounded(seconds)} s", f"{sound.rate_in(sample):,} Hz"]
    bands = [counted(lanes.shape[1], "band")] if sound.hop else []
    return ", ".join([*facts, counted(len(lanes), "channel"), *bands])


def _width(side: int) -> int:
    return max(2 * side, _LEAST_WIDTH)


def _undrawn(lanes: Array) -> str:
    return f"first {MOST_LANES} channels drawn" * (len(lanes) > MOST_LANES)


def _peak(values: Array) -> float:
    return max(float(values.max()), abs(float(values.min())))
