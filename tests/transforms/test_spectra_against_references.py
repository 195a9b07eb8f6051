"""`log_mel` and `fbank` against transformers, torch and kaldi-native-fbank, on real speech."""

import importlib.util
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile

import feedline
from feedline import ops
from feedline_service.media.audio import mel
from support.data import reference_data
from support.spectra import assert_near, babble, features, tone
from support.tiers import hub_model, library, program

pytestmark = pytest.mark.full

SPEECH = ["jfk.flac", "2412-153948-0000.flac", "ES2011a.Headset-0-40s-46s.wav"]
MADE = {"silence": np.zeros(4000, np.float32), "tone": tone(997), "high tone": tone(7321)}
KALDI_NAMES = {
    "frame_length": "frame_length_ms",
    "frame_shift": "frame_shift_ms",
    "preemphasis_coefficient": "preemph_coeff",
    "num_mel_bins": "num_bins",
}


@cache
def waveform(name, rate=16_000):
    if name in MADE:
        return MADE[name]
    return feedline.apply([ops.DecodeAudio(rate)], reference_data(f"media/audio/{name}"))


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("name", [*SPEECH, *MADE])
def test_the_preset_matches_whispers_extractor(name, bands):
    extractor = library("transformers").WhisperFeatureExtractor(feature_size=bands)
    samples, op = waveform(name), ops.LogMel("whisper", bands)
    for chain, padding in [([op], "longest"), ([ops.CropAudio(30, "start"), op], "max_length")]:
        (expected,) = extractor(samples, sampling_rate=16_000, padding=padding).input_features
        assert_near(features(chain, samples), expected, 1e-3)


def by_kaldi(samples, rate=16_000, scale=32_768, **given):
    kaldi = library("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    for name, value in (given | {"dither": 0, "samp_freq": rate}).items():
        name, groups = KALDI_NAMES.get(name, name), (options, options.frame_opts, options.mel_opts)
        setattr(next(group for group in groups if hasattr(group, name)), name, value)
    online = kaldi.OnlineFbank(options)
    online.accept_waveform(rate, (samples * scale).tolist())
    online.input_finished()
    return np.array([online.get_frame(n) for n in range(online.num_frames_ready)])


@pytest.mark.parametrize("name", [*SPEECH[1:], "silence"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_mel_bins": 80},
        {"num_mel_bins": 80, "scale": 1, "snip_edges": False, "high_freq": -400},
        {"use_energy": True, "energy_floor": 1e5, "window_type": "hamming", "low_freq": 0},
        {"use_power": False, "remove_dc_offset": False, "window_type": "hanning"},
        {"preemphasis_coefficient": 0, "window_type": "rectangular", "high_freq": 3800},
        {"frame_length": 32, "frame_shift": 12.5, "window_type": "blackman", "use_energy": True},
        {"round_to_power_of_two": False, "window_type": "sine"},
    ],
    ids=lambda options: " ".join(options),
)
def test_fbank_matches_kaldi(name, options):
    samples = waveform(name)
    assert_near(features([ops.Fbank(**options)], samples), by_kaldi(samples, **options), 1e-2)


@pytest.mark.parametrize("bands", [23, 80])
@pytest.mark.parametrize("name", ["jfk.flac", "0_jackson_0.wav", "tone", "high tone"])
def test_fbank_matches_kaldi_down_to_where_float32_gives_out(name, bands):
    """Resampled speech and pure tones have bands with nothing in them but each side's rounding."""
    samples = waveform(name)
    found, expected = features([ops.Fbank(bands)], samples), by_kaldi(samples, num_mel_bins=bands)
    decibels_down = (expected.max(axis=1, keepdims=True) - expected) * 10 / np.log(10)
    assert_near(found[decibels_down < 100], expected[decibels_down < 100], 1e-2)
    assert_near(found, expected, 2e-2 if name == "jfk.flac" else 1)


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 24_000, 44_100, 48_000])
@pytest.mark.parametrize("snip_edges", [True, False])
def test_fbank_cuts_the_frames_that_kaldi_does(rate, snip_edges):
    for count in (rate // 40, rate // 3, *([] if snip_edges else [rate // 150])):
        found = features([ops.Fbank(snip_edges=snip_edges)], babble(count), rate)
        assert_near(found, by_kaldi(babble(count), rate, snip_edges=snip_edges), 1e-2)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 80, "pad_mode": "constant"},
        {"n_fft": 1024, "power": 1, "norm": "slaney", "mel_scale": "slaney", "f_min": 55},
        {"n_fft": 551, "win_length": 300, "window": "hamming", "normalized": True},
        {"n_fft": 600, "win_length": 451, "window": "blackman", "center": False, "f_max": 7600},
    ],
    ids=lambda given: " ".join(given),
)
def test_log_mel_matches_torchs_stft_under_transformers_filters(given):
    torch, get, samples = library("torch"), given.get, waveform(SPEECH[1])
    size = get("n_fft", 400)
    length = get("win_length", size)
    window = getattr(torch, f"{get('window', 'hann')}_window")(length, dtype=torch.float64)
    hop, edges = get("hop_length", length // 2), (get("center", True), get("pad_mode", "reflect"))
    signal = torch.from_numpy(samples).double()
    spectra = torch.stft(signal, size, hop, length, window, *edges, return_complex=True).abs()
    spectra /= window.norm() if get("normalized") else 1
    bands = get("n_mels", 128), get("f_min", 0), get("f_max", 8000)
    filters = library("transformers.audio_utils").mel_filter_bank(
        size // 2 + 1, *bands, 16_000, get("norm"), get("mel_scale", "htk")
    )
    expected = np.log(np.maximum(filters.T @ spectra.numpy() ** get("power", 2), 1e-10))
    assert_near(features([ops.LogMel(**given)], samples), expected, 5e-3)


def test_whisper_hears_the_same_words_in_our_features():
    transformers, torch = library("transformers"), library("torch")
    processor = transformers.WhisperProcessor.from_pretrained(hub_model("openai/whisper-tiny"))
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    files = [reference_data(f"media/audio/{name}") for name in SPEECH[:2]]
    chain = [ops.DecodeAudio(16_000), ops.CropAudio(30, "start"), ops.LogMel("whisper")]
    ours = [feedline.apply(chain, file) for file in files]
    # The extractor cannot resample, which only the first file needs.
    waveforms = [waveform(SPEECH[0]), soundfile.read(files[1], dtype="float32")[0]]
    theirs = processor(waveforms, sampling_rate=16_000).input_features
    batch = torch.from_numpy(np.concatenate([ours, theirs]))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its threads spin while they wait for a core that other tests have.
    try:
        tokens = model.generate(batch, language="en", max_new_tokens=40)
    finally:
        torch.set_num_threads(threads)
    texts = processor.batch_decode(tokens, skip_special_tokens=True)
    assert texts[:2] == texts[2:]
    assert "ask not what your country can do for you" in texts[0]
    assert "if the reader will excuse me" in texts[1].lower()


def test_the_narrower_vectors_of_other_processors_give_the_same_bytes(tmp_path, monkeypatch):
    source, built = Path(mel.__file__).with_name("_mel.c"), tmp_path / "_mel.so"
    flags = ["-shared", "-fPIC", "-O1", "-ffp-contract=off", "-fno-math-errno", "-DLANES=4"]
    headers = sysconfig.get_path("include")
    subprocess.run([program("gcc"), *flags, "-I", headers, source, "-o", built], check=True)
    narrow = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_mel", built))
    for op in (ops.LogMel("whisper"), ops.Fbank(use_energy=True, frame_length=20.2)):
        results = set()
        for way in (narrow.log_mel, None):
            monkeypatch.setattr(mel, "log_mel", way)
            results.add(features([op], babble(5000)).tobytes())
        assert len(results) == 1
