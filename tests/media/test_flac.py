"""The FLAC extension gives libsndfile's samples, or declines."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feedline_service.media.audio import sndfile
from support.data import frozen
from support.recordings import by_libsndfile, encoded, muxed, voice, with_checksum
from support.tiers import examples, needs_flac_extension

pytestmark = needs_flac_extension
NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 9000)).astype(np.float32)
VOICES = voice(9000, channels=2)
SIGNALS = {
    "voices": VOICES,
    "nearly one voice": VOICES[0] + VOICES / 99,
    "noise": NOISE,
    "silence": NOISE * 0,
    "clicks": NOISE * (abs(NOISE) > 0.999),
    "coarse steps": np.round(VOICES * 64) / 64,
    "opposite extremes": np.sign(NOISE[0]) * np.array([[1], [-1]], np.float32),
}


def ours(data, shape):
    target = np.empty(shape, np.float32)
    return target if sndfile.decode_flac(data, target) else None


@examples(150)
@given(
    st.sampled_from(list(SIGNALS)),
    st.sampled_from([1, 2, 3, 8]),
    st.integers(1, 9000),
    st.sampled_from([8000, 11_025, 16_000, 44_100, 50_000, 96_010]),
    st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]),
    st.floats(0, 1),
)
def test_what_libflac_encodes(signal, channels, count, rate, depth, level):
    samples = SIGNALS[signal][np.arange(channels) % 2, :count]
    data = encoded(samples, rate, "FLAC", depth, compression_level=level)
    assert frozen(ours(data, samples.shape)) == frozen(by_libsndfile(data))


@examples(150)
@given(
    st.sampled_from(list(SIGNALS)),
    st.integers(1, 32),
    st.sampled_from(["indep", "left_side", "right_side", "mid_side"]),
    st.sampled_from([16, 50, 192, 576, 1000, 8192]),
    st.sampled_from(["s16", "s32"]),
)
def test_what_ffmpeg_encodes(signal, order, pairing, block, form):
    options = {"ch_mode": pairing, "frame_size": str(block), "lpc_type": "levinson"}
    options |= dict.fromkeys(("min_prediction_order", "max_prediction_order"), str(order))
    data = muxed(SIGNALS[signal], 48_000, "flac", "flac", options, form=form)
    assert frozen(ours(data, NOISE.shape)) == frozen(by_libsndfile(data))


def test_it_takes_no_damaged_frame_that_libsndfile_would_read_otherwise():
    rng, taken = np.random.default_rng(0), 0
    for signal in SIGNALS.values():
        data = encoded(samples := signal[:, :40], format="FLAC")
        start = data.index(b"\xff\xf8", 42)
        for _ in range(150):
            damaged = bytearray(data)
            damaged[rng.integers(start, len(data) - 2)] ^= 1 << rng.integers(8)
            assert ours(bytes(damaged), samples.shape) is None
            mended = with_checksum(bytes(damaged), start)
            if (decoded := ours(mended, samples.shape)) is not None:
                assert frozen(decoded) == frozen(by_libsndfile(mended))
                taken += 1
        assert all(ours(data[:end], samples.shape) is None for end in range(len(data)))
    assert taken > 200
