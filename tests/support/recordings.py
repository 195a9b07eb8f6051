"""Recordings that the tests encode, and what the libraries give when they plainly decode one."""

import io
import warnings

import av
import numpy as np
import soundfile

import feedline
from feedline import ops


def voice(count, rate=16_000, channels=1, seed=0):
    """`[channels, samples]` of gliding tones over a little noise, so no two stretches are alike."""
    rng, times = np.random.default_rng(seed), np.arange(count) / rate
    pitches = rng.uniform(100, 400, (channels, 1)) * (times + 0.05 * np.sin(3 * times))
    tones = 0.3 * np.sin(2 * np.pi * pitches) + 0.1 * np.sin(10 * np.pi * pitches)
    return (tones + rng.normal(0, 0.01, tones.shape)).astype(np.float32)


def encoded(samples, rate=16_000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples.T, rate, subtype, format=format, **options)
    return file.getvalue()


def by_libsndfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].T


def muxed(samples, rate, format, codec, options=None, muxing=None, layout=None, form=None):
    """By FFmpeg."""
    file, layout = io.BytesIO(), layout or ("mono", "stereo")[len(samples) - 1]
    with av.open(file, "w", format, options=muxing) as container:
        stream = container.add_stream(codec, rate, options, layout=layout)
        if form:
            stream.format = form
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def by_ffmpeg(data):
    with av.open(io.BytesIO(data)) as container:
        floats = av.AudioResampler("fltp")
        frames = (each for frame in container.decode(audio=0) for each in floats.resample(frame))
        return np.concatenate([frame.to_ndarray() for frame in frames], axis=1)


def heard(value, *more, seed=0, **parameters):
    """Our waveform of a file or a segment, after any more ops."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        chain = [ops.DecodeAudio(**parameters), *more]
        return feedline.apply(chain, {"audio": value}, seed=seed)["audio"]


def with_checksum(data, start):
    """A FLAC file whose one frame starts there, with that frame's checksum made good."""
    crc = 0
    for byte in data[start:-2]:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ 0x8005 * (crc >> 15)) & 0xFFFF
    return data[:-2] + crc.to_bytes(2)
