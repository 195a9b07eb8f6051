"""Recordings, waveforms and their features as plots, and as files that play."""

import base64
import contextlib
import io
import json
import re
import sys

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

import feedline
from feedline import Pipeline, ops, sources
from feedline_service.core.extents import Extent
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field
from feedline_service.fields.sound import Sound
from feedline_service.hosting.engine import make_engine
from feedline_service.hosting.engine_thread import EngineThread
from feedline_service.inspecting.previews import trace
from feedline_service.inspecting.recordings import opening_of
from feedline_service.inspecting.sounds import plot_sound, plot_waveform
from feedline_service.media.audio import libraries, sndfile
from feedline_service.media.audio.segment import Segment
from feedline_service.offline import SpecFile
from support import servers
from support.data import write
from support.recordings import by_libsndfile, encoded, voice
from support.tiers import full
from support.videos import scenes

HEIGHT, GAP, TOP = 128, 12, 42
MARKUP = "<script>alert(1)</script>"
RATES = (8000, 16_000)


def listed(folder, *files):
    """A pipeline over these files' bytes, each with a text."""
    paths = (write(folder / f"{n}.wav", file).name for n, file in enumerate(files))
    rows = "\n".join(json.dumps({"path": path, "text": MARKUP}) for path in paths)
    fields = {"audio": {"key": "path", "dtype": "file"}, "text": "text"}
    return Pipeline(sources.Jsonl(write(folder / "all.jsonl", rows), fields))


@pytest.fixture(scope="module")
def files():
    """One second, and then two."""
    return [encoded(voice(rate * (n + 1), rate, seed=n), rate) for n, rate in enumerate(RATES)]


@pytest.fixture(scope="module")
def speech(tmp_path_factory, files):
    return listed(tmp_path_factory.mktemp("speech"), *files).batch(2, collate="pad")


@pytest.fixture(scope="module")
def ask(server):
    def get(name, route="preview.json", **query):
        answer = server.get(f"/v1/pipelines/{name}/{route}", **query)
        assert answer.status_code == 200, answer.text
        return answer.content if route.endswith(("png", "wav")) else answer.json()

    return get


def first(pipeline):
    with feedline.local(pipeline, workers=0) as loader:
        return next(iter(loader))


def unwrapped(file):
    return io.BytesIO(base64.b64decode(file.split(",")[-1]) if type(file) is str else file)


def pixels(file):
    return np.asarray(Image.open(unwrapped(file)), int)


def played(file):
    samples, rate = soundfile.read(unwrapped(file), dtype="float32", always_2d=True)
    return samples.T, rate


def named(holder, name="audio"):
    return next(field for field in holder["fields"] if field["name"] == name)


def envelope(lane):
    """The highest and the lowest value that each column of a waveform's lane stands for."""
    is_ink, levels = lane.max(axis=-1) == 255, np.linspace(1, -1, len(lane))[:, None]
    return np.where(is_ink, levels, -1).max(axis=0), np.where(is_ink, levels, 1).min(axis=0)


def shows(lane, samples):
    edges = np.linspace(0, len(samples), lane.shape[1] + 1)[1:-1] + 1e-6
    columns = np.split(samples, edges.astype(int))
    wanted = [each.max() for each in columns], [each.min() for each in columns]
    return np.allclose(envelope(lane), wanted, rtol=0, atol=1.1 / len(lane))


def test_a_waveform_is_drawn_at_one_scale_and_played_after_every_op(host, ask, speech, files):
    half = ops.RandomGain([-6.0206, -6.0206])
    name = host(speech.map(ops.DecodeAudio(), ops.CropAudio(0.5, "start"), half))
    stages, [whole] = ask(name, "trace")["stages"], by_libsndfile(files[0])
    assert [field["name"] for field in stages[1]["fields"]] == ["audio"]
    assert named(stages[0])["text"] == f"1 s, 8,000 Hz, 1 channel, {len(files[0]):,} bytes"
    peak = abs(whole[:4000]).max()
    assert named(stages[2])["text"] == f"0.5 s, 8,000 Hz, 1 channel, peak {peak:.3g}"
    wanted = whole, whole, whole[:4000], whole[:4000] / 2
    for field, samples in zip(map(named, stages), wanted, strict=True):
        assert shows(pixels(field["picture"])[:HEIGHT], samples)
        heard, rate = played(field["sound"]["wav"])
        assert rate == 8000
        np.testing.assert_allclose(heard[0], samples, atol=2**-15)


def test_a_batch_shows_each_files_own_rate_and_none_of_its_padding(host, ask, speech, files):
    name = host(speech.map(ops.DecodeAudio()))
    short, long = ask(name)["samples"]
    assert [field["name"] for field in short["fields"]] == ["audio", "text"]
    assert named(short)["text"].startswith("1 s, 8,000 Hz")
    assert named(long)["text"].startswith("2 s, 16,000 Hz")
    assert (short["caption"], named(short)["sound"]["wav"]) == (MARKUP, None)
    tile = pixels(ask(name, "preview.png"))[TOP : TOP + HEIGHT, GAP : GAP + 448]
    assert shows(tile, by_libsndfile(files[0])[0])

    [heard], rate = played(ask(name, "preview.wav"))
    assert (rate, len(heard)) == (16_000, (1 + 0.5 + 2 + 0.5) * 16_000)
    np.testing.assert_allclose(heard[:16_000:2], by_libsndfile(files[0])[0], atol=0.05)
    assert np.array_equal(heard[24_000:56_000], by_libsndfile(files[1])[0])


@pytest.mark.parametrize(
    "features", [ops.Fbank(bands=64), full(ops.LogMel(preset="whisper", bands=128))]
)
def test_features_have_low_bands_at_the_bottom_and_time_to_the_right(
    server, host, ask, tmp_path, features
):
    times = np.arange(32_000) / 16_000
    low_then_high = 0.5 * np.sin(2 * np.pi * np.where(times < 1, 300, 6000) * times)
    pipeline = listed(tmp_path, encoded(low_then_high)).map(ops.DecodeAudio(16_000), features)
    field = named(ask(name := host(pipeline))["samples"][0])
    assert field["sound"]["seconds"] == pytest.approx(2, abs=0.03)
    drawn = pixels(field["picture"])[:HEIGHT]
    brightest = drawn.sum(axis=-1).argmax(axis=0) / HEIGHT
    assert brightest[20:200].min() > 0.8
    assert brightest[250:430].max() < 0.2
    in_a_notebook = first(pipeline)._repr_mimebundle_()
    assert list(in_a_notebook) == ["image/png"]
    tile = pixels(in_a_notebook["image/png"])[TOP : TOP + HEIGHT, GAP : GAP + 448]
    assert np.array_equal(tile, drawn)
    refusal = server.get(f"/v1/pipelines/{name}/preview.wav")
    assert (refusal.status_code, "no waveforms to play" in refusal.text) == (404, True)


def plot(value, sound):
    field = Field(None, shape=None, sound=sound)
    return plot_sound("x", {"x": value}, field, 224)


def test_a_mask_is_a_flat_stripe_just_where_it_lies():
    features = np.random.default_rng(0).normal(size=(224, 64))
    features[50:60], features[:, 8:16], features[0, 0] = 0, 0, -np.inf
    drawn = np.asarray(plot(features, Sound(16_000, 160, -2)).picture)[:HEIGHT]
    assert np.flatnonzero(np.ptp(drawn, axis=0).max(axis=1) == 0).tolist() == [*range(100, 120)]
    assert np.flatnonzero(np.ptp(drawn, axis=1).max(axis=1) == 0).tolist() == [*range(96, 112)]


@pytest.mark.parametrize(
    ("value", "hop"),
    [
        (np.zeros(800, np.int16), 0),
        (np.zeros((13, 300)), 0),
        (np.zeros((800, 2)), 0),
        (np.zeros(0), 0),
        (np.zeros(()), 0),
        (np.zeros(80), 160),
    ],
)
def test_what_no_longer_fits_its_sound_is_not_plotted(value, hop):
    assert plot(value, Sound(16_000, hop)) is None


@pytest.mark.full
def test_features_that_an_op_has_turned_show_as_a_plain_array(speech, roots):
    own = ops.Function(np.abs, field="audio"), ops.Function(np.transpose, field="audio")
    spec = speech.map(ops.DecodeAudio(16_000), ops.Fbank(), *own)._spec
    engine = make_engine(Limits(), [str(roots[0])], workers=0)
    with contextlib.closing(EngineThread(engine, spec)) as thread:
        hosted = thread.result(thread.hosted)
        answer = thread.result(thread.submit(trace(hosted, engine.workers, 0, 0, 0)))
    *_, kept, turned = map(named, json.loads(answer)["stages"])
    assert kept["text"].startswith("0.98 s, 16,000 Hz, 1 channel, 23 bands")
    assert (turned["type"], turned["sound"]) == ("float32[23, 98]", None)


def test_what_is_played_is_bounded_and_says_how_it_differs():
    loud = np.full((6, 11 * 48_000), 0.5, np.float32)
    loud[0, :48_000] = 9
    seen = plot_waveform(loud, 48_000, 224, "")
    heard, _ = played(seen.sound.wav)
    assert heard.shape == (1, 480_000)
    assert heard[0, [0, -1]].tolist() == [1 - 2**-15, 0.5]
    assert seen.sound.unplayed == "first 10 s played; played in mono; played clipped to -1..1"
    assert (seen.sound.seconds, seen.sound.undrawn) == (11, "first 4 channels drawn")
    is_red = np.asarray(seen.picture)[:HEIGHT, :, 0] == 255
    assert np.flatnonzero(is_red.any(axis=0)).tolist() == [*range(41)]


class Counted(Extent):
    def __init__(self, data):
        self.data, self.bytes_read = data, 0

    def __len__(self):
        return len(self.data)

    def read(self, offset, length):
        self.bytes_read += length
        return self.data[offset : offset + length]

    def identity(self):
        return None


def test_of_a_long_recording_only_the_start_of_its_segment_is_read():
    samples = np.random.default_rng(0).integers(-9000, 9000, (2, 600 * 8000), np.int16)
    file = Counted(encoded(samples, 8000))
    seen = opening_of(Segment(file, 300, 200, (1,)), Limits(max_audio_seconds=60), 224)
    assert seen.facts == f"300 to 500 s of 600 s, 8,000 Hz, channel 1 of 2, {len(file):,} bytes"
    assert np.array_equal(played(seen.plot.sound.wav)[0] * 2**15, samples[1:, 2_400_000:2_480_000])
    assert seen.plot.sound.undrawn == "first 10 s drawn"
    assert file.bytes_read < len(file) / 10


def test_without_the_extra_a_recording_shows_its_size(monkeypatch, files):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    libraries.library.cache_clear()
    sndfile._file_class.cache_clear()
    seen = opening_of(files[0], Limits(), 224)
    assert (seen.facts, seen.plot, seen.problem) == ("16,044 bytes", None, None)


@pytest.mark.full
def test_a_damaged_recording_says_why_and_the_others_still_show(host, ask, files, tmp_path):
    name = host(listed(tmp_path, files[0][:9000], files[0]).batch(2))
    bad, good = map(named, ask(name)["samples"])
    assert (bad["picture"], good["problem"], good["sound"]["seconds"]) == (None, None, 1)
    assert "cut short" in bad["problem"]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("films") / "talk").mkdir()
    with av.open(str(folder / "0.mp4"), "w") as container:
        video = container.add_stream("mpeg4", 10, width=32, height=32)
        audio = container.add_stream("aac", 16_000, layout="mono")
        for scene in scenes(20, (32, 32)):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene)))
        sound = av.AudioFrame.from_ndarray(voice(32_000), "fltp", "mono")
        sound.sample_rate, sound.pts = 16_000, 0
        container.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    return sources.VideoFolder(folder.parent)


@pytest.mark.full
def test_a_video_shows_as_what_its_decoder_will_take_of_it(host, ask, films):
    def forms(source, *chain):
        stages = ask(host(Pipeline(source).map(*chain)), "trace")["stages"]
        drawn = (field for stage in stages for field in stage["fields"] if field["picture"])
        return [(f["name"], *(form for form in ("clip", "sound") if f[form])) for f in drawn]

    track = ops.DecodeAudio(field="video")
    assert forms(films, track) == forms(sources.Clips(films, 1), track) == [("video", "sound")] * 2
    renamed = ops.Rename({"video": "audio"}), ops.DecodeVideo(2, field="audio")
    assert forms(films, *renamed) == [("video", "clip"), ("audio", "clip"), ("audio", "clip")]
    both = ops.Views({"video": [ops.DecodeVideo(2)], "audio": [ops.DecodeAudio()]}, field="video")
    assert sorted(forms(films, both)) == [("audio", "sound")] * 2 + [("video", "clip")] * 3


@pytest.mark.parametrize("how", [{"rate_field": "rate"}, full({"sample_rate": 8000})])
def test_a_notebook_plays_each_row_and_keeps_text_as_text(speech, files, how):
    page = first(speech.map(ops.DecodeAudio(**how)))._repr_mimebundle_()["text/html"]
    (short, rate), (long, its_rate) = map(played, re.findall(r'<audio controls src="(.*?)"', page))
    assert np.array_equal(short, by_libsndfile(files[0]))
    assert (rate, long.shape[1] / its_rate) == (8000, 2)
    assert ("<script" in page, page.count("&lt;script&gt;alert(1)")) == (False, 2)


@pytest.mark.full
def test_a_notebook_stays_small_and_guesses_no_rate(tmp_path):
    pipeline = listed(tmp_path, *[encoded(voice(480_000, 48_000), 48_000)] * 5).batch(5)
    page = first(pipeline.map(ops.DecodeAudio(48_000)))._repr_mimebundle_()["text/html"]
    assert (page.count("<audio"), "The other 2 have no player" in page) == (3, True)
    assert list(first(pipeline.map(ops.DecodeAudio()))._repr_mimebundle_()) == ["image/png"]


def test_check_gives_rates_and_seconds(speech, tmp_path, roots):
    chain = ops.DecodeAudio(16_000), ops.RandomSpeed([0.5]), ops.LogMel(preset="whisper")
    pipeline = speech.map(*chain).batch(max_seconds=9, collate="pad", group_by="length")
    spec = write(tmp_path / "a.json", json.dumps(pipeline.to_dict()))
    report = SpecFile(spec, [str(roots[0])], None, 0, False).check(True)
    fields = [stage["fields"]["audio"] for stage in report["stages"]]
    assert [(field["type"], field["example"]) for field in fields[1:]] == [
        ("float32[?] at 16,000 Hz", "float32[16000] at 16,000 Hz, 1 s"),
        ("float32[?] at 16,000 Hz", "float32[32000] at 16,000 Hz, 2 s"),
        ("float32[80, ?] at 100 frames/s", "float32[80, 200] at 100 frames/s, 2 s"),
    ]
    assert (report["checked"], report["bad"]) == (2, [])


@pytest.mark.full
def test_the_command_saves_a_file_that_plays_and_says_what_is_cut(server, host, tmp_path):
    file = encoded(voice(11 * 8000, 8000, channels=2), 8000)
    name = host(listed(tmp_path, file).map(ops.DecodeAudio(mono=False)))
    result = servers.feedline("preview", name, "--out=a.wav", cwd=tmp_path, FEEDLINE_URL=server.url)
    assert "Row 0, audio: first 10 s played" in result.stdout
    heard, _ = played((tmp_path / "a.wav").read_bytes())
    assert np.array_equal(heard, np.pad(by_libsndfile(file)[:, :80_000], ((0, 0), (0, 4000))))
