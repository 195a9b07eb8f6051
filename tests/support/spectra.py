"""Waveforms to make features of, and a way to run the ops on one."""

import numpy as np

from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.sound import Sound
from support.chains import run_sample


def sound_fields(shape=(None,), rate=16_000):
    return {"audio": Field(ARRAY, "float32", shape, sound=Sound(rate))}


def features(chain, samples, rate=16_000, seed=0):
    fields = sound_fields((None,) * samples.ndim, rate)
    return run_sample(chain, {"audio": samples}, fields, seed)[0]["audio"]


def babble(count):
    """A swelling sawtooth over noise, made of whole numbers so that it is the same everywhere."""
    places = np.arange(count, dtype=np.int64)
    noise = (places**2 % 65_521 * 40_503 + places) % 2003 - 1001
    return ((places * 37 % 4001 - 1900) * (places // 300 % 8) + noise).astype(np.float32) / 32_768


def tone(hertz, count=8000):
    """At full scale and 16 kHz, in 16 bits."""
    wave = np.round(32_767 * np.sin(2 * np.pi * hertz * np.arange(count) / 16_000))
    return (wave / 32_768).astype(np.float32)


def assert_near(found, expected, tolerance):
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    assert np.abs(found - expected).max() <= tolerance
