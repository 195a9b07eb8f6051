"""Waveforms and spectrograms as pictures: a lane for each channel, with time to the right."""

import math

import numpy as np
from PIL import Image, ImageDraw

from feedline._wire.tensors import Array
from feedline_service.inspecting.pictures import font

MOST_LANES = 4
_HEIGHT, _RULER, _LEAST_TICK_GAP = 128, 14, 56
_MAT, _AXIS, _FAINT = (30, 33, 41), (70, 76, 92), (141, 147, 163)
_WAVE, _TOO_LOUD = (139, 149, 255), (255, 133, 147)
_BLACK_PERCENT = 2  # Or one frame of digital silence, far below the rest, would wash them out.
_COLD_TO_HOT = np.array([(0, 0, 4), (81, 18, 124), (183, 55, 121), (252, 137, 97), (252, 253, 191)])


def draw_waveform(channels: Array, width: int, seconds: float | None) -> Image.Image:
    """Of [channels, samples]. A lane always runs from -1 to 1, so that loudness shows."""
    lanes = channels[:MOST_LANES]
    height, starts = _HEIGHT // len(lanes), np.arange(width) * lanes.shape[1] // width
    peaks = np.stack([each.reduceat(lanes, starts, axis=1) for each in (np.maximum, np.minimum)])
    peaks = np.nan_to_num(peaks.astype(np.float64), nan=np.inf)[:, :, None]
    top, bottom = np.rint((1 - peaks.clip(-1, 1)) * (height - 1) / 2)
    rows = np.arange(height)[:, None]
    ink = np.where(np.abs(peaks).max(axis=0)[..., None] > 1, _TOO_LOUD, _WAVE)
    pixels = np.full((len(lanes), height, width, 3), _MAT)
    pixels[1:, 0] = _AXIS
    return _ruled(np.where(((top <= rows) & (rows <= bottom))[..., None], ink, pixels), seconds)


def draw_spectrogram(channels: Array, width: int, seconds: float | None) -> Image.Image:
    """Of [channels, bands, frames]. Values are picked, never blended, so masks keep sharp edges."""
    lanes = channels[:MOST_LANES]
    bands, frames = _spread(lanes.shape[1], _HEIGHT // len(lanes)), _spread(lanes.shape[2], width)
    values = lanes[:, bands[::-1, None], frames].astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, (_BLACK_PERCENT, 100)) if finite.size else (0, 0)
    stops = np.linspace(low, high if high > low else low + 1, len(_COLD_TO_HOT))
    values[np.isnan(values)] = low
    return _ruled(np.stack([np.interp(values, stops, c) for c in _COLD_TO_HOT.T], -1), seconds)


def _spread(count: int, pixels: int) -> Array:
    return (2 * np.arange(pixels) + 1) * count // (2 * pixels)


def _ruled(lanes: Array, seconds: float | None) -> Image.Image:
    width = lanes.shape[2]
    picture = Image.new("RGB", (width, _HEIGHT + _RULER), _MAT)
    picture.paste(Image.fromarray(lanes.reshape(-1, width, 3).astype(np.uint8)))
    pen = ImageDraw.Draw(picture)
    pen.line((0, _HEIGHT, width, _HEIGHT), _AXIS)
    if seconds:
        least = seconds * _LEAST_TICK_GAP / width
        unit = 10.0 ** math.floor(math.log10(least))
        gap = next(each * unit for each in (1, 2, 5, 10) if each * unit >= least)
        for tick in np.arange(0, seconds - least * 0.6, gap).tolist():
            left = round(tick / seconds * width)
            pen.line((left, _HEIGHT, left, _HEIGHT + 5), _FAINT)
            pen.text((left + 3, _HEIGHT + 1), f"{tick:g} s", _FAINT, font(10))
    return picture
