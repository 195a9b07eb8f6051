"""DALI with no GPU. It cannot batch by duration, so it is handed the files of each batch.

Its decoder is built without MP3, so soundfile decodes those for it, on threads.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import soundfile
import soxr
from nvidia.dali import fn, math, pipeline_def, types

from contenders.audio.recipe import (
    BANDS,
    HOP,
    MAX_SECONDS,
    MOST_BANDS,
    MOST_FRAMES,
    RATE,
    WINDOW,
    Features,
    Recipe,
    Utterance,
)
from contenders.recipe import Batches, Setups
from harness import CORES

HANN = np.hanning(WINDOW + 1)[:-1].tolist()


def as_stored(file: str) -> np.ndarray:
    return np.fromfile(file, np.uint8)


def decoded(file: str) -> np.ndarray:
    return soundfile.read(file, dtype="float32")[0]


def resampled(file: str) -> np.ndarray:
    return soxr.resample(*soundfile.read(file, dtype="float32"), RATE)


def with_its_decoder(stored: object):
    return fn.decoders.audio(stored, downmix=True, dtype=types.FLOAT)[0]


def inputs_of(recipe: Recipe, read: Callable, each: Utterance) -> list[np.ndarray]:
    """What is read of the file, its number of frames, and its masks' corners and shapes."""
    masks = [
        [(bands.start, 0), (bands.stop - bands.start, each.frames)]
        for bands in recipe.masks(BANDS, MOST_BANDS)
    ] + [
        [(0, frames.start), (BANDS, frames.stop - frames.start)]
        for frames in recipe.masks(each.frames, MOST_FRAMES)
    ]
    corners, shapes = np.float32(masks or [[(0, 0), (0, 0)]]).transpose(1, 0, 2)
    return [read(each.file), np.int32(each.frames), corners.ravel(), shapes.ravel()]


@pipeline_def(device_id=None, num_threads=CORES)
def graph(inputs: Iterator, to_waveform: Callable, fft: int):
    stored, frames, corners, shapes = fn.external_source(inputs, num_outputs=4)
    waveform = to_waveform(stored)
    power = fn.spectrogram(
        waveform, nfft=fft, window_length=WINDOW, window_step=HOP, window_fn=HANN
    )
    mel = fn.mel_filter_bank(power, nfilter=BANDS, sample_rate=RATE)
    # A longer transform has more bins in each band.
    logs = fn.to_decibels(mel, multiplier=1 / 4, reference=fft / WINDOW, cutoff_db=-10 / 4)
    features = math.max(logs, fn.reductions.max(logs) - 2) + 1
    return fn.pad(fn.erase(features, anchor=corners, shape=shapes, axes=[0, 1])), frames


def batches(recipe: Recipe, read: Callable, to_waveform: Callable, fft: int) -> Batches:
    most = int(MAX_SECONDS / min(each.seconds for each in recipe.utterances()))
    with ThreadPoolExecutor(CORES) as pool:
        spread = map if read is as_stored else pool.map
        inputs = (
            [*map(list, zip(*spread(partial(inputs_of, recipe, read), batch), strict=True))]
            for batch in recipe.endless_batches()
        )
        pipeline = graph(inputs, to_waveform, fft, batch_size=most)
        pipeline.build()
        while True:
            values, frames = pipeline.run()
            yield Features(np.asarray(values.as_tensor()), int(frames.as_array().sum()))


def setups(recipe: Recipe) -> Setups:
    """An FFT of 512 is not quite Whisper's, but DALI is twice as quick with it."""
    ways = {"its decoder": (as_stored, with_its_decoder)}
    if (rate := recipe.stored_rate) != RATE:
        resample = partial(fn.audio_resample, in_rate=rate, out_rate=RATE, quality=0)
        ways = {
            "soundfile and soxr": (resampled, lambda waveform: waveform),
            "soundfile and its roughest resampler": (decoded, resample),
        }
    return {
        f"{name}, FFT of {fft}": partial(batches, recipe, *way, fft)
        for fft in (512, WINDOW)
        for name, way in ways.items()
    }
