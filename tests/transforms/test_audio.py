"""The ops on waveforms, and the rate that a field carries."""

from collections import Counter

import numpy as np
import pytest

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support.data import frozen, write
from support.recordings import by_libsndfile, encoded, heard, voice

RATE = 8000
RAMP = (np.arange(RATE) / RATE).astype(np.float32)
DECLARED = {"audio": {"sample_rate": RATE}}


def applied(op, samples=RAMP, seed=0):
    return feedline.apply([op], {"audio": samples}, seed=seed, fields=DECLARED)["audio"]


def test_a_crop_is_at_the_start_in_the_centre_or_anywhere():
    assert frozen(applied(ops.CropAudio(0.25, "start"))) == frozen(RAMP[:2000])
    assert frozen(applied(ops.CropAudio(0.25, "center"))) == frozen(RAMP[3000:5000])
    crops = [applied(ops.CropAudio(7998 / RATE), seed=seed) for seed in range(20)]
    assert {crop.tobytes() for crop in crops} == {RAMP[n : n + 7998].tobytes() for n in range(3)}


@pytest.mark.parametrize("position", ["start", "center", "random"])
def test_a_short_waveform_gets_silence_at_its_end(position):
    file = encoded(stereo := np.stack([RAMP, -RAMP]), RATE, subtype="FLOAT")
    padded = heard(file, ops.CropAudio(1.5, position), mono=False)
    assert frozen(padded) == frozen(np.pad(stereo, [(0, 0), (0, 4000)]))


def test_speed_moves_length_and_pitch_together():
    def tone(hertz, count):
        return 0.5 * np.sin(2 * np.pi * hertz * np.arange(count) / RATE)

    lengths = Counter()
    for seed in range(30):
        result = applied(ops.RandomSpeed(), tone(500, 9900), seed)
        factor = {11_000: 0.9, 9900: 1, 9000: 1.1}[len(result)]
        expected = tone(500 * factor, len(result))
        np.testing.assert_allclose(result[300:-300], expected[300:-300], atol=1e-4)
        lengths[factor] += 1
    assert len(lengths) == 3


def test_gain_is_in_decibels_and_clips_nothing():
    np.testing.assert_allclose(applied(ops.RandomGain([20, 20])), 10 * RAMP, rtol=1e-6)
    gains = [applied(ops.RandomGain(6), seed=seed)[-1] / RAMP[-1] for seed in range(60)]
    assert 0.5 < min(gains) < 0.6
    assert 1.7 < max(gains) < 2


@pytest.fixture(scope="module")
def noises(tmp_path_factory):
    """One shorter than the signal, and one longer."""
    folder, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    files = [encoded(rng.uniform(-0.5, 0.5, (1, n)), RATE, "FLAC") for n in (3000, 20_000)]
    for number, file in enumerate(files):
        write(folder / f"{number}.flac", file)
    return folder, [by_libsndfile(file)[0] for file in files]


def test_noise_is_a_stretch_of_a_recording_at_the_ratio(noises):
    found, ratios = set(), []
    for seed in range(8):
        signal = voice(RATE, RATE, channels=2)
        added = (
            applied(ops.MixNoise(sources.AudioFolder(noises[0]), [5, 15]), signal, seed) - signal
        )
        np.testing.assert_allclose(added[0], added[1], atol=1e-6)
        ratios.append(10 * np.log10(np.mean(signal**2) / np.mean(added**2)))
        for number, noise in enumerate(noises[1]):
            start = np.correlate(np.tile(noise, 2), added[0, :500]).argmax() % len(noise)
            stretch = np.tile(noise, 4)[start : start + RATE]
            if np.corrcoef(stretch, added[0])[0, 1] > 0.9999:
                assert len(noise) < RATE or start + RATE <= len(noise)
                found.add((number, start))
    assert len(found) == 8
    assert {number for number, _ in found} == {0, 1}
    assert 5 < min(ratios) < 10 < max(ratios) < 15


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_noise_keeps_its_pitch_at_another_rate(tmp_path, seconds):
    hum = np.sin(2 * np.pi * 1000 * np.arange(seconds * 44_100) / 44_100) / 2
    write(tmp_path / "hum.wav", encoded(np.stack([hum, hum]), 44_100))
    added = applied(ops.MixNoise(sources.AudioFolder(tmp_path), 0)) - RAMP
    assert abs(np.fft.rfft(added)).argmax() == 1000
    assert np.mean(added**2) == pytest.approx(np.mean(RAMP**2), rel=1e-4)


def test_silent_noise_adds_nothing_and_a_bad_one_is_named(tmp_path):
    write(tmp_path / "n.wav", silence := encoded(np.zeros((1, 99))))
    op = ops.MixNoise(sources.AudioFolder(tmp_path))
    assert frozen(applied(op)) == frozen(RAMP)
    write(tmp_path / "n.wav", silence[:-9])
    with pytest.raises(DataError, match=r"mix_noise.*n\.wav.*cut short"):
        applied(op)
    write(tmp_path / "good.wav", silence)
    with pytest.warns(match=r"mix_noise.*left out 1 .*n\.wav"):
        applied(ops.MixNoise(sources.Filter(op.source, {"duration": {"above": 0}})))


def test_each_files_own_rate_follows_its_field():
    chain = [ops.Rename({"audio": "sound"}), ops.CropAudio(0.5, "start", field="sound")]
    for rate in (8000, 22_050):
        file = encoded(voice(rate), rate)
        result = feedline.apply([ops.DecodeAudio(rate_field="rate"), *chain], {"audio": file})
        assert frozen(result) == frozen(
            {"sound": by_libsndfile(file)[0, : rate // 2], "rate": np.array(rate)}
        )


def test_an_op_that_needs_another_rate_refuses():
    whisper = ops.LogMel(preset="whisper")
    assert heard(encoded(voice(1600)), whisper).shape == (80, 10)
    for rate, data in ((None, encoded(voice(1600), 8000)), (8000, b"")):
        with pytest.raises(SpecError, match="is at 8,000 Hz, but this needs 16,000"):
            heard(data, whisper, sample_rate=rate)


def test_your_own_op_keeps_the_rate_or_declares_another():
    file, crop = encoded(voice(RATE), RATE), ops.CropAudio(0.5)
    assert len(heard(file, ops.Function(np.negative, field="audio"), crop)) == 4000
    halve = ops.Function(lambda x: x[::2], inputs="audio", outputs={"audio": {"sample_rate": 4000}})
    assert len(heard(file, halve, crop)) == 2000


def test_masks_never_go_by_an_axis_that_your_own_op_has_moved():
    file, moved = encoded(voice(16_000)), [ops.LogMel("whisper"), ops.Function(np.transpose)]
    with pytest.raises(SpecError, match=r"had 80 bands.*time_axis"):
        heard(file, *moved, ops.SpecAugment())
    for chain in (moved, [ops.Function(lambda samples: samples.reshape(100, -1))]):
        is_masked = heard(file, *chain, ops.SpecAugment(time_masks=0, fill=9, time_axis=0)) == 9
        assert len(is_masked) == 100
        assert 0 < is_masked.all(axis=0).sum() == is_masked.any(axis=0).sum()


@pytest.mark.parametrize(
    ("chain", "value", "complaint"),
    [
        ([ops.CropAudio(1)], b"RIFF", "put decode_audio before"),
        ([ops.CropAudio(1)], RAMP, "declare its sample_rate"),
        ([ops.DecodeAudio(), ops.DecodeAudio()], b"", "decoded already"),
        ([ops.DecodeAudio(), ops.Cast("int16", field="audio"), ops.RandomGain()], b"", "is int16"),
        ([ops.DecodeAudio(), ops.Fbank(), ops.RandomSpeed()], b"", "features already"),
        ([ops.RandomChoice([ops.DecodeAudio(800), ops.DecodeAudio(900)])], b"", "another rate"),
        (
            [ops.DecodeAudio(mono=False), ops.Function(np.transpose), ops.RandomGain()],
            encoded(voice(999, channels=2)),
            r"shape \[999, 2\]",
        ),
    ],
    ids=range(7),
)
def test_what_is_no_waveform_is_refused(chain, value, complaint):
    with pytest.raises(SpecError, match=complaint):
        feedline.apply(chain, {"audio": value})


def test_noise_that_cannot_be_exact_is_refused(noises, photos):
    folder = sources.AudioFolder(noises[0])
    for source, complaint in [
        (sources.Mix([folder, folder], [1, 9], 9), "weights would be lost"),
        (sources.Dataset([b""]), "your own code"),
        (sources.ImageFolder(photos), "no field 'audio'"),
    ]:
        with pytest.raises(SpecError, match=complaint):
            applied(ops.MixNoise(source))


def test_a_source_of_arrays_declares_their_rate(tmp_path):
    np.save(tmp_path / "audio.npy", rows := voice(RATE, channels=3))
    pipeline = Pipeline(sources.Arrays(tmp_path / "audio.npy", DECLARED))
    budget = {"max_seconds": 1, "collate": "pad", "group_by": "length"}
    with feedline.local(pipeline.map(ops.CropAudio(0.5, "start")).batch(**budget), workers=0) as it:
        assert it.describe()["fields"]["audio"]["sample_rate"] == RATE
        assert frozen([batch["audio"] for batch in it]) == frozen(
            [rows[:1, :4000], rows[1:, :4000]]
        )
