"""`log_mel`, `fbank` and `spec_augment`, against their definitions in float64."""

import hashlib
import tracemalloc

import numpy as np
import pytest

import feedline
from feedline import DataError, SpecError, ops
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.media.audio import mel
from feedline_service.media.audio.dither import dithered
from feedline_service.transforms.planner import make_plan
from feedline_service.transforms.steps import run_steps
from support.spectra import assert_near, babble, features, sound_fields, tone
from support.tiers import needs_mel_extension

WHISPER = ops.LogMel("whisper")
SOUNDS = {
    "babble": babble(4321),
    "loud tone": tone(1234.5),
    "silence": np.zeros(2000, np.float32),
    "whisper after a bang": np.concatenate([tone(3000, 800), babble(3000) / 10_000]),
}
VARIED = [
    WHISPER,
    ops.LogMel(bands=8, n_fft=2, hop_length=7),
    ops.LogMel(bands=20, n_fft=30, power=1, log_offset=1e-6),
    ops.LogMel(bands=40, n_fft=720, win_length=333, hop_length=97, log="decibels", center=False),
    ops.LogMel(bands=64, n_fft=1024),
    ops.Fbank(80),
    ops.Fbank(use_energy=True, snip_edges=False, use_power=False, window_type="hamming"),
    ops.Fbank(use_energy=True, remove_dc_offset=False, frame_length=20.2, dither=1),
]


def planned(chain, shape=(None,), rate=16_000, **limits):
    return make_plan(chain, sound_fields(shape, rate), Limits(**limits), None)


def frames_of(samples, length, hop):
    starts = range(0, len(samples) - length + 1, hop)
    return np.array([samples[start : start + length] for start in starts], np.float64)


def triangles(places, corners):
    return np.array(
        [np.interp(places, corners[n : n + 3], [0, 1, 0]) for n in range(len(corners) - 2)]
    )


def plain_mel(samples, corners, size=400, hop=200, length=None, mode="reflect", power=2):
    window = np.hanning((length or size) + 1)[:-1]
    window = np.pad(window, ((size - len(window)) // 2, (size - len(window) + 1) // 2))
    frames = frames_of(np.pad(samples, size // 2, mode) if mode else samples, size, hop)
    spectra = np.abs(np.fft.rfft(frames * window)) ** power
    return triangles(np.linspace(0, 8000, size // 2 + 1), corners) @ spectra.T


def htk_corners(bands, low=0, high=8000):
    return np.geomspace(700 + low, 700 + high, bands + 2) - 700


def plain_whisper(samples, bands):
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    sums = plain_mel(samples, corners, hop=160) * (2 / (corners[2:] - corners[:-2]))[:, None]
    logs = np.log10(np.maximum(sums[:, :-1], 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def plain_fbank(samples, bands):
    """With the energy first."""
    frames = frames_of(samples * 32_768, 400, 160)
    frames -= frames.mean(axis=1, keepdims=True)
    emphasised = frames - 0.97 * np.pad(frames, [(0, 0), (1, 0)], "edge")[:, :-1]
    powers = np.abs(np.fft.rfft(emphasised * np.hanning(400) ** 0.85, 512)) ** 2
    bins = np.log(700 + np.fft.rfftfreq(512, 1 / 16_000))
    sums = powers @ triangles(bins, np.log(700 + htk_corners(bands, 20))).T
    return np.log(np.maximum(np.column_stack([(frames**2).sum(axis=1), sums]), 2.0**-23))


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("name", SOUNDS)
def test_the_preset_gives_whispers_features(name, bands):
    found = features([ops.LogMel("whisper", bands)], SOUNDS[name])
    assert_near(found, plain_whisper(SOUNDS[name], bands), 2e-4)


@pytest.mark.parametrize("size", [16, 50, 54, 240, 400, 512, 1024, 441, 686])
def test_any_size_of_fft_gives_the_spectrum(size):
    op, samples = ops.LogMel(n_mels=5, n_fft=size), babble(3000)
    expected = plain_mel(samples, htk_corners(5), size, size // 2)
    assert_near(features([op], samples), np.log(np.maximum(expected, 1e-10)), 1e-3)
    assert bool(planned([op]).notes.implementations) == (size in (441, 686))


@pytest.mark.parametrize(
    ("parameters", "plain"),
    [
        ({"center": False}, {"mode": None}),
        ({"pad_mode": "constant"}, {"mode": "constant"}),
        ({"pad_mode": "replicate"}, {"mode": "edge"}),
        ({"pad_mode": "circular"}, {"mode": "wrap"}),
        ({"power": 1, "hop_length": 700}, {"power": 1, "hop": 700}),
        ({"win_length": 301}, {"length": 301, "hop": 150}),
    ],
    ids=str,
)
def test_log_mel_follows_its_parameters(parameters, plain):
    op = ops.LogMel(bands=30, f_min=100, f_max=7000, **parameters)
    expected = plain_mel(babble(2800), htk_corners(30, 100, 7000), **plain)
    assert_near(features([op], babble(2800)), np.log(expected), 1e-3)


@pytest.mark.parametrize(
    ("parameters", "log"),
    [
        ({"log_offset": 0.5}, lambda x: np.log(x + 0.5)),
        ({"log": "log10", "log_floor": 0.5}, lambda x: np.log10(np.maximum(x, 0.5))),
        ({"log": "decibels", "power": 1}, lambda x: 20 * np.log10(x)),
        ({"log": "decibels", "top_db": 20}, lambda x: 10 * np.log10(np.maximum(x, x.max() / 100))),
        ({"top_db": 20, "power": 1}, lambda x: np.log(np.maximum(x, x.max() / 10))),
    ],
)
def test_the_log_is_the_one_asked_for(parameters, log):
    sums = plain_mel(babble(2800), htk_corners(30), power=parameters.get("power", 2))
    assert_near(features([ops.LogMel(bands=30, **parameters)], babble(2800)), log(sums), 1e-3)


@pytest.mark.parametrize("name", ["babble", "silence", "whisper after a bang"])
def test_fbank_gives_kaldis_features(name):
    expected = plain_fbank(SOUNDS[name], 40)
    assert_near(features([ops.Fbank(40, use_energy=True)], SOUNDS[name]), expected, 1e-2)
    assert_near(features([ops.Fbank(num_mel_bins=40)], SOUNDS[name]), expected[:, 1:], 1e-2)


def test_fbank_can_leave_samples_unscaled_and_keep_the_edges():
    samples = babble(3300)
    expected = plain_fbank(np.pad(samples, (120, 200), "symmetric") / 32_768, 23)[:, 1:]
    assert_near(features([ops.Fbank(scale=1, snip_edges=False)], samples), expected, 1e-3)


def test_dither_is_gaussian_and_follows_the_seed():
    noise = dithered(np.ones(100_001, np.float32), 2, seed=5) - 1
    moments = [noise.mean(), noise.std(), (noise**4).mean() / 16, (noise[1:] * noise[:-1]).mean()]
    assert moments == pytest.approx([0, 2, 3, 0], abs=0.06)
    op, silence = ops.Fbank(dither=3, use_energy=True), np.zeros(16_000, np.float32)
    first, again, other = (features([op], silence, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.exp(first[:, 0]).mean() == pytest.approx(9 * 399, rel=0.05)
    assert [planned([each]).steps[-1].is_random for each in (op, ops.Fbank())] == [True, False]


@needs_mel_extension
@pytest.mark.parametrize("op", VARIED, ids=lambda op: op._name)
def test_the_bytes_are_the_same_without_avx2_and_without_the_extension(op, monkeypatch):
    samples, native = np.concatenate([*SOUNDS.values(), babble(900) * 1e-20]), mel.log_mel
    monkeypatch.setattr(mel, "_VALUES_AT_ONCE", 20_000)
    results = set()
    for way in (native, lambda *arguments: native(*arguments, False), None):
        monkeypatch.setattr(mel, "log_mel", way)
        results.add(tuple(features([op], each).tobytes() for each in (samples, samples[:1440:2])))
    assert len(results) == 1


@pytest.mark.parametrize(
    ("chain", "checksum"),
    [
        ([WHISPER], "f9436c7056eb074f"),
        ([VARIED[3]], "ce68ba2afc08b2e7"),
        ([ops.Fbank(80)], "8938f16f8ce12ec3"),
        ([ops.Fbank(dither=1, use_energy=True, snip_edges=False)], "251bcc3da5f1c34a"),
        ([WHISPER, ops.SpecAugment()], "7dc3502d9370b0e8"),
    ],
)
def test_the_bytes_never_move(chain, checksum):
    """If they must, raise the kernel's revision."""
    assert hashlib.sha256(features(chain, babble(16_000)).tobytes()).hexdigest()[:16] == checksum


@needs_mel_extension
def test_the_extension_refuses_arrays_that_do_not_fit():
    analysis = planned([WHISPER]).steps[-1].analysis
    for rows, frames, samples in [(80, 2, 559), (79, 1, 400), (80, 1, 399)]:
        with pytest.raises(ValueError, match="do not fit"):
            analysis.fill(np.empty((rows, frames), np.float32), babble(samples))


@pytest.mark.parametrize(
    ("op", "shape", "hop", "time_axis"),
    [
        (WHISPER, (80, 100), 160, -1),
        (ops.LogMel(), (128, 81), 200, -1),
        (ops.Fbank(), (98, 23), 160, -2),
        (ops.Fbank(80, snip_edges=False, use_energy=True), (100, 81), 160, -2),
    ],
)
def test_the_shape_is_known_after_a_crop_and_channels_come_first(op, shape, hop, time_axis):
    field = planned([ops.CropAudio(1), op]).fields["audio"]
    assert (field.shape, field.sound.hop, field.sound.time_axis) == (shape, hop, time_axis)
    assert planned([op]).fields["audio"].shape[time_axis] is None
    assert planned([op], (2, 16_000)).fields["audio"].shape == (2, *shape)
    channels = np.stack([babble(16_000) / 1000, tone(440, 16_000)])
    assert np.array_equal(features([op], channels), [features([op], each) for each in channels])


def test_the_rate_is_the_fields_unless_one_is_needed():
    assert features([ops.Fbank()], babble(8000), rate=8000).shape == (98, 23)
    for op in (WHISPER, ops.LogMel(sample_rate=16_000), ops.Fbank(sample_frequency=16_000)):
        with pytest.raises(SpecError, match="is at 8,000 Hz, but this needs 16,000"):
            planned([op], rate=8000)
    with pytest.warns(UserWarning, match="to be at 16,000 Hz"):
        assert feedline.apply([ops.Fbank()], babble(8000)).shape == (48, 23)


@pytest.mark.parametrize(
    ("op", "least"),
    [
        (WHISPER, 201),
        (ops.LogMel(center=False), 400),
        (ops.Fbank(), 400),
        (ops.Fbank(snip_edges=False), 80),
    ],
)
def test_too_short_a_waveform_is_a_bad_sample(op, least):
    assert features([op], babble(least)).size
    with pytest.raises(BadSampleError, match=f"has {least - 1} samples.*at least {least}"):
        features([op], babble(least - 1))
    with pytest.raises(SpecError, match=f"at least {least}"):
        planned([ops.CropAudio(0.001), op])


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_waveform_with_no_finite_spectrum_is_a_bad_sample(value, is_native, monkeypatch):
    monkeypatch.setattr(mel, "log_mel", mel.log_mel if is_native else None)
    samples = babble(2000)
    samples[1000] = value
    for op in (WHISPER, ops.Fbank(), ops.LogMel(n_fft=441)):
        with pytest.raises(BadSampleError, match="NaN, infinity"):
            features([op], samples)


def test_large_features_meet_the_limit_before_they_take_memory():
    steps = planned([ops.LogMel(hop_length=1)], max_sample_bytes=1 << 20).steps
    sample = {"audio": babble(100_000)}
    tracemalloc.start()
    try:
        with pytest.raises(BadSampleError, match=r"51,200,512 bytes.*--max-sample-bytes"):
            run_steps(steps, sample, Rng(0, 0, 0, 0))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_empty_filters_are_warned_of():
    empty = (~triangles(np.arange(201) * 40, htk_corners(128)).any(axis=1)).sum()
    assert f"has {empty} band(s) too narrow" in planned([ops.LogMel()]).notes.warnings[0]
    assert "raise frame_length" in planned([ops.Fbank(128)]).notes.warnings[0]
    for op in (ops.LogMel("whisper", 128), ops.Fbank(80)):
        assert not planned([op]).notes.warnings


@pytest.mark.parametrize(
    ("op", "parameters", "complaint"),
    [
        (ops.LogMel, {"preset": "whisper", "mel_scale": "htk"}, "mel_scale.*has slaney, not htk"),
        (ops.LogMel, {"preset": "whisper", "n_mels": 64}, "n_mels.*has 80 or 128, not 64"),
        (ops.LogMel, {"preset": "whisper", "center": False}, "has True, not False"),
        (ops.LogMel, {"bands": 80, "n_mels": 64}, "another name for bands"),
        (ops.LogMel, {"win_length": 512}, "above n_fft"),
        (ops.LogMel, {"f_max": 11_025}, "no more than 8,000"),
        (ops.LogMel, {"f_max": 0}, "0 to 0 Hz"),
        (ops.Fbank, {"high_freq": -8000}, "20 to 0 Hz"),
        (ops.Fbank, {"frame_length": 0.025, "frame_shift": 0.01}, "not in seconds"),
        (ops.Fbank, {"frame_shift": 0.01}, "comes to 0 samples"),
        (ops.Fbank, {"vtln_warp": 1.1}, "no VTLN"),
        (ops.SpecAugment, {"freq_mask_param": 27}, "use frequency_width"),
        (ops.SpecAugment, {}, "is a waveform; put log_mel or fbank"),
    ],
)
def test_what_cannot_be_meant_is_refused(op, parameters, complaint):
    with pytest.raises(SpecError, match=complaint):
        planned([op(**parameters)])


def test_parameters_that_agree_with_the_preset_are_taken():
    op = ops.LogMel("whisper", n_mels=80, n_fft=400, hop_length=160, mel_scale="slaney")
    assert np.array_equal(features([op], babble(999)), features([WHISPER], babble(999)))


def masks_in(masked, plain):
    """Which bands and which frames of `[bands, frames]` are masked. Nothing else may differ."""
    changed = masked != plain
    bands, frames = changed.all(axis=1), changed.all(axis=0)
    assert np.array_equal(changed, bands[:, None] | frames)
    return bands, frames


@pytest.mark.parametrize(("op", "axes"), [(WHISPER, (0, 1)), (ops.Fbank(), (1, 0))])
def test_spec_augment_masks_bands_and_frames_with_the_mean(op, axes):
    plain, counts = features([op], babble(4000)).transpose(axes), []
    for seed in range(20):
        masked = features([op, ops.SpecAugment()], babble(4000), seed=seed).transpose(axes)
        assert masked[masked != plain] == pytest.approx(plain.mean(dtype=np.float64), rel=1e-6)
        counts.append([each.mean() for each in masks_in(masked, plain)])
    assert (np.max(counts, axis=0) <= [0.7, 0.4]).all()
    assert (np.mean(counts, axis=0) > [0.2, 0.1]).all()


@pytest.mark.parametrize(("share", "longest"), [(1, 4), (0.25, 2)])
def test_a_mask_may_have_any_width_up_to_its_limit_and_lie_anywhere(share, longest):
    widths = {"frequency_width": 3, "time_width": 4, "time_share": share}
    op = ops.SpecAugment(frequency_masks=1, time_masks=1, fill=-1, **widths)
    step = planned([ops.Fbank(6), op]).steps[-1]
    plain, found = np.ones((10, 6), np.float32), []
    plain.flags.writeable = False
    for seed in range(150):
        run_steps([step], sample := {"audio": plain}, Rng(seed, 0, 0, 0))
        assert set(sample["audio"].ravel()) <= {-1, 1}
        found.append(masks_in(sample["audio"].T, plain.T))
    for masks, most in zip(zip(*found, strict=True), (3, longest), strict=True):
        assert {mask.sum() for mask in masks} == set(range(most + 1))
        assert np.any(masks, axis=0).all()


def test_spec_augment_takes_an_array_of_ones_own():
    plain, only_time = np.arange(1200.0).reshape(40, 30), {"frequency_masks": 0, "fill": -1}
    with pytest.warns(UserWarning, match=r"to be \[bands, frames\]"):
        assumed = feedline.apply([ops.SpecAugment(**only_time)], plain)
    bands, frames = masks_in(assumed, plain)
    assert (bands.any(), frames.any()) == (False, True)
    for axis, given, expected in [
        (1, plain, assumed),
        (0, plain.T, assumed.T),
        (-2, np.stack([plain.T] * 2), [assumed.T] * 2),
    ]:
        op = ops.SpecAugment(time_axis=axis, **only_time)
        assert np.array_equal(feedline.apply([op], given), expected)
    for given, complaint in [(plain.astype(int), "are floats"), (plain[None], "-1 or -2")]:
        with pytest.raises(SpecError, match=complaint):
            feedline.apply([ops.SpecAugment(time_axis=1)], given)
    with pytest.raises(DataError, match="no mean"):
        feedline.apply([ops.SpecAugment(time_axis=1)], plain - np.inf)
    with pytest.raises(SpecError, match="leave time_axis out"):
        planned([WHISPER, ops.SpecAugment(time_axis=0)])
