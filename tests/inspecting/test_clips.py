"""Clips and videos as strips, and as pictures that play."""

import base64
import io
import json
import re
import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import feedline
from feedline import Batch, Pipeline, ops, sources
from feedline_service.core.extents import Extent
from feedline_service.core.limits import Limits
from feedline_service.fields.values import field_of
from feedline_service.inspecting.previews import trace
from feedline_service.inspecting.stages import Meaning
from feedline_service.inspecting.strips import draw_strip
from feedline_service.inspecting.video_tables import Tables
from feedline_service.inspecting.videos import glimpse
from feedline_service.media.video import ffmpeg
from feedline_service.offline import SpecFile
from support import servers
from support.data import write
from support.tiers import full
from support.videos import decoded, write_video

SIZE = (56, 112)  # A batch's strips have frames of just this size, and a trace's of twice that.
SCALE = ops.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])
GAP, TOP, SEAM = 12, 42, 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("videos")
    for seed, name in enumerate(["hop", "run"]):
        write_video(top / name / "0.mp4", 46, SIZE, seed=seed)
    return top


@pytest.fixture(scope="module")
def frames(folder):
    return [decoded(path) for path in sorted(folder.glob("*/*.mp4"))]


@pytest.fixture(scope="module")
def ask(server):
    def get(name, route="preview.json", **query):
        answer = server.get(f"/v1/pipelines/{name}/{route}", **query)
        assert answer.status_code == 200, answer.text
        return answer.content if route.endswith(("png", "webp")) else answer.json()

    return get


def clips(folder, *later, **how):
    decode = ops.DecodeVideo(**{"frames": 4, "stride": 3, "start": 2} | how)
    return Pipeline(sources.VideoFolder(folder)).map(decode, *later).batch(2)


def first(pipeline):
    with feedline.local(pipeline, workers=0) as loader:
        return next(iter(loader))


def opened(file):
    return Image.open(
        io.BytesIO(base64.b64decode(file.split(",")[-1]) if type(file) is str else file)
    )


def video_of(holder):
    return next(field for field in holder["fields"] if field["name"] == "video")


def shows(field, *rows, zoom=1):
    strip = np.asarray(opened(field["picture"]))[::zoom, ::zoom]
    return np.array_equal(strip, np.vstack([np.hstack(list(row)) for row in rows]))


def first_strip(sheet, count):
    pixels, (height, width) = np.asarray(opened(sheet)), SIZE
    lefts = GAP + np.arange(count) * (width + SEAM)
    return np.stack([pixels[TOP : TOP + height, left : left + width] for left in lefts])


def played(file, frames):
    """Which of these frames the first tile has at each moment, and for how many milliseconds."""
    for moment in ImageSequence.Iterator(opened(file)):
        tile = np.asarray(moment.convert("RGB"), int)[TOP + 28 : TOP + 84, GAP : GAP + 112]
        yield np.abs(frames - tile).mean(axis=(1, 2, 3)).argmin(), moment.info["duration"]


def test_a_clip_is_a_strip_after_every_op_and_on_the_sheet(host, ask, folder, frames):
    later = ops.ToTensor(), ops.ToCthw(), SCALE
    name, wanted = host(clips(folder, *later, times_field="at")), frames[0][2:12:3]
    source, *stages = map(video_of, ask(name, "trace")["stages"])
    size = (folder / "hop/0.mp4").stat().st_size
    assert source["text"] == f"46 frames, 4.6 s, 112x56, {size:,} bytes"
    assert shows(source, frames[0][[0, 6, 13, 19, 26, 32, 39, 45]], zoom=2)
    assert [stage["type"].split()[-1] for stage in stages] == ["hwc", "chw", "cthw", "cthw"]
    assert all(shows(stage, wanted, zoom=2) for stage in stages)

    field = video_of(ask(name)["samples"][1])
    assert shows(field, frames[1][2:12:3])
    assert (field["clip"]["summary"], field["clip"]["pace"]) == ("4 frames", "at its real pace")
    assert np.array_equal(first_strip(ask(name, "preview.png"), 4), wanted)
    assert list(played(ask(name, "preview.webp"), frames[0])) == [(n, 300) for n in (2, 5, 8, 11)]


@pytest.mark.full
def test_many_clips_of_many_frames_are_picked_evenly_and_say_so(host, ask, folder, frames):
    pipeline = clips(folder, ops.ToCthw(), frames=22, stride=1, start="center", clips=7)
    field = video_of(ask(host(pipeline))["samples"][0])
    assert shows(field, *(frames[0][start : start + 22 : 3] for start in (0, 8, 16, 24)))
    assert field["clip"]["summary"] == "4 of 7 clips, each with 8 of 22 frames"
    assert (field["clip"]["seconds"], field["clip"]["pace"][:12]) == (1 / 8, "at a fixed 8")


@pytest.mark.full
def test_mixing_shows_in_every_frame(client, host, ask, folder):
    name = host(clips(folder, ops.ToTensor()).batch(2, mix={"cutmix_alpha": 1.0}))
    with client.loader(name) as loader:
        mixed = next(iter(loader))["video"]
    for sample, clip in zip(ask(name)["samples"], mixed, strict=True):
        assert shows(video_of(sample), np.rint(clip.transpose(0, 2, 3, 1) * 255))


@pytest.mark.full
def test_a_window_shows_its_own_frames(host, ask, folder, frames):
    windows = Pipeline(sources.Clips(sources.VideoFolder(folder), 1.5))
    name = host(windows.map(ops.DecodeVideo(3, fps=5, start=0)))
    window, clip = map(video_of, ask(name, "trace", position=1)["stages"])
    assert window["text"].startswith("1.5 to 3 s of 46 frames, 4.6 s, 112x56")
    assert shows(window, frames[0][15:30:2], zoom=2)
    assert shows(clip, frames[0][15:20:2], zoom=2)
    assert clip["clip"]["seconds"] == pytest.approx(0.2)


@pytest.mark.full
def test_a_damaged_video_says_why_and_the_others_still_show(server, host, ask, folder, tmp_path):
    whole = (folder / "hop/0.mp4").read_bytes()
    write(tmp_path / "a/0.mp4", whole[: len(whole) // 2])
    write(tmp_path / "a/1.mp4", whole)
    name = host(Pipeline(sources.VideoFolder(tmp_path)).batch(2))
    bad, good = map(video_of, ask(name)["samples"])
    assert (bad["picture"], good["problem"]) == (None, None)
    assert "cut short" in bad["problem"]
    assert good["clip"]["summary"] == "8 of 46 frames"
    assert opened(ask(name, "preview.png")).width > 10 * SIZE[1]
    refusal = server.get(f"/v1/pipelines/{name}/preview.webp", count=1)
    assert (refusal.status_code, "no clips to play" in refusal.text) == (404, True)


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


def test_once_a_long_video_is_learnt_only_its_shown_key_frames_are_read(tmp_path):
    path = write_video(tmp_path / "long.mp4", 12 * 21 + 1, (16, 16))
    file, tables = Counted(path.read_bytes()), Tables(Limits())
    tables.table_of(file, tables.limits)
    file.bytes_read = 0
    picture, clip = glimpse(file, tables, 32).strip
    assert np.array_equal(picture, np.hstack(list(decoded(path)[::36])))
    assert file.bytes_read < len(file) / 4
    assert "fixed" in clip.pace


@pytest.mark.full
def test_traces_use_the_table_that_was_kept_whatever_the_field_is_called(
    folder, tmp_path, monkeypatch
):
    pipeline = Pipeline(sources.Paired(folder / "hop", {"film": "*.mp4"}))
    pipeline = pipeline.map(ops.Rename({"film": "x"}), ops.DecodeVideo(2, field="x"))
    write(spec := tmp_path / "a.json", json.dumps(pipeline.to_dict()))
    opens, plain_open = [], av.open  # With a table, the container is not opened again.
    monkeypatch.setattr(av, "open", lambda *a, **k: opens.append(1) or plain_open(*a, **k))

    async def twice(hosted, engine):
        return [await trace(hosted, engine.workers, 0, epoch, 0) for epoch in range(2)]

    for answer in SpecFile(spec, [str(folder)], None, 0, False)._run(twice):
        strips = [stage["fields"][0]["clip"] for stage in json.loads(answer)["stages"]]
        assert [clip["columns"] for clip in strips] == [8, 8, 2]
    assert len(opens) == 1


def test_without_pyav_a_video_shows_its_size(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    ffmpeg.pyav.cache_clear()
    seen = glimpse(bytes(1234), Tables(Limits()), 224)
    assert (seen.facts, seen.strip, seen.problem) == ("1,234 bytes", None, None)


@pytest.mark.parametrize(
    "later",
    [
        [ops.ToTensor(), ops.ToCthw(), SCALE],
        full([ops.ToTensor(), ops.Rename({"video": "x"}), SCALE]),
        full([ops.Function(lambda clip: clip.transpose(3, 0, 1, 2) / 255)]),
    ],
)
def test_a_notebook_shows_strips_and_plays_them(folder, frames, later):
    forms = first(clips(folder, *later, stride=1, fps=5))._repr_mimebundle_()
    assert np.array_equal(first_strip(forms["image/png"], 4), frames[0][2:9:2])
    [playing] = re.findall(r'no-preference\)" srcset="(.*?)"', forms["text/html"])
    assert list(played(playing, frames[0])) == [(n, 200) for n in (2, 4, 6, 8)]


@pytest.mark.full
def test_padding_is_cut_from_time_and_space(tmp_path):
    short = write_video(tmp_path / "a/0.mp4", 3, SIZE)
    write_video(tmp_path / "a/1.mp4", 5, (64, 128))
    pipeline = Pipeline(sources.VideoFolder(tmp_path)).map(ops.DecodeVideo(), ops.ToCthw())
    strip = first_strip(first(pipeline.batch(2, collate="pad"))._repr_png_(), 4)
    assert np.array_equal(strip[:3], decoded(short))
    assert np.ptp(strip[3], axis=(0, 1)).max() == 0


def batch_of(**fields):
    batch = Batch({name: value[None] for name, value in fields.items()})
    vars(batch).update(ids=np.arange(1), valid=np.ones(1, bool), skipped=[], epoch=0, step=0)
    return batch


def test_frames_of_unknown_scale_share_one_so_a_fade_stays_a_fade():
    fade = np.linspace(-3, 3, 4, dtype=np.float16).reshape(4, 1, 1, 1) * np.ones((1, *SIZE))
    strip = first_strip(batch_of(x=fade)._repr_png_(), 4)
    assert strip.mean(axis=(1, 2, 3)).tolist() == [0, 85, 170, 255]


@pytest.mark.full
def test_a_long_clip_of_large_frames_is_no_larger_to_show():
    huge = np.broadcast_to(np.uint8(9), (1000, 2160, 3840, 3))
    picture, clip = draw_strip("x", {"x": huge}, {"x": field_of(huge)}, {"x": Meaning()}, 224)
    assert (picture.size, clip.summary) == ((16 * 112, 63), "16 of 1,000 frames")


def test_images_and_tables_of_numbers_get_no_player():
    batch = batch_of(image=np.zeros((32, 32, 3), np.uint8), table=np.zeros((6, 5, 4, 3)))
    assert batch._repr_mimebundle_() == {"image/png": base64.b64encode(batch._repr_png_()).decode()}


@pytest.mark.full
def test_the_command_saves_a_file_that_plays(server, host, folder, frames, tmp_path):
    command = "preview", host(clips(folder)), "--out=a.webp", "--json"
    result = servers.feedline(*command, cwd=tmp_path, FEEDLINE_URL=server.url)
    assert video_of(json.loads(result.stdout)["samples"][0])["clip"]["columns"] == 4
    file = (tmp_path / "a.webp").read_bytes()
    assert list(played(file, frames[0])) == [(n, 125) for n in (2, 5, 8, 11)]
