"""Clips through real servers: in batches, on any path, and from files that are left unread."""

import shutil

import numpy as np
import psutil
import pytest

import feedline
from feedline import DataError, Pipeline, ops, sources
from feedline_service.core.limits import Limits
from feedline_service.core.picks import Picks
from feedline_service.execution.interpreter import interpret
from feedline_service.execution.program import Program
from feedline_service.execution.rendering import rendered_last
from feedline_service.execution.unread import leaving_long_files
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.storage.site import Site
from feedline_service.transforms.planner import make_plan
from support.data import by_id, frozen, record
from support.scans import reader_of
from support.servers import Server
from support.tiers import library
from support.videos import decoded, write_video

SIZES = [(48, 64), (64, 48), (32, 80), (48, 64), (80, 32), (64, 48)]
RECIPE = [
    ops.DecodeVideo(4, 3, indices_field="numbers"),
    ops.RandomResizedCrop(24),
    ops.RandomHorizontalFlip(),
    ops.ToTensor(),
]
CENTRES = [ops.DecodeVideo(4, 3, start=1), ops.CenterCrop(32), ops.ToTensor()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("videos")
    for number, size in enumerate(SIZES):
        write_video(top / f"{number // 3}/{number}.mp4", 14 + number, size, seed=number)
    return top


@pytest.fixture(scope="module")
def frames(folder):
    return [decoded(path) for path in sorted(folder.glob("*/*.mp4"))]


@pytest.fixture(scope="module")
def centres(frames):
    """What `CENTRES` gives."""
    corners = [(height // 2 - 16, width // 2 - 16) for height, width in SIZES]
    crops = [v[1:11:3, y : y + 32, x : x + 32] for v, (y, x) in zip(frames, corners, strict=True)]
    return np.stack(crops).transpose(0, 1, 4, 2, 3) / np.float32(255)


def test_the_bytes_do_not_depend_on_the_batch_the_cache_or_kept_tables(client, host, folder):
    pipeline = Pipeline(sources.VideoFolder(folder)).map(RECIPE).shuffle()
    expected = by_id(client.loader(host(pipeline.batch(1))))
    assert {sample["video"][:2] for sample in expected.values()} == {("float32", (4, 3, 24, 24))}
    for name in (host(pipeline.batch(4)), host(pipeline.batch(6).cache())):
        for _ in range(2):
            assert by_id(client.loader(name)) == expected


@pytest.mark.parametrize(
    "last", [[], [ops.HwcToChw()], [ops.ToCthw()], [ops.ToTensor(), ops.ToCthw()]]
)
def test_clips_that_are_made_last_equal_the_plain_chain(folder, last):
    decode, reader = ops.DecodeVideo(8, 3, clips=2), reader_of(sources.VideoFolder(folder))
    chain = [decode, ops.Resize(40), ops.RandomCrop(24), ops.RandomHorizontalFlip(), *last]
    plan = make_plan(chain, reader.index.summary.fields, Limits(), None)
    fast = rendered_last(plain := Program.plain(reader, plan))
    assert "RenderClips" in str(fast)
    picks = Picks(0, 0, list(range(6)), [0] * 6)
    ours, expected = (interpret(each, picks)[0][0].fields["video"] for each in (fast, plain))
    assert frozen([ours.values, ours.shapes]) == frozen([expected.values, expected.shapes])


def test_a_clip_that_draws_nothing_is_cached_whole(client, host, folder):
    pipeline = Pipeline(sources.VideoFolder(folder)).map(ops.DecodeVideo(stride=5))
    name = host(pipeline.map(ops.RandomResizedCrop(24)).cache())
    uncached = record(client.loader(host(pipeline.map(ops.RandomResizedCrop(24)))))
    assert record(client.loader(name)) == record(client.loader(name)) == uncached


def test_padding_rounds_the_sides_and_not_the_frames(client, host, folder, frames):
    pipeline = Pipeline(sources.VideoFolder(folder)).map(ops.DecodeVideo(), ops.ToTensor())
    (batch,) = client.loader(host(pipeline.batch(6, collate="pad", pad_to_multiple=32)))
    expected = np.zeros((6, 19, 3, 96, 96), np.float32)
    for place, video in zip(expected, frames, strict=True):
        count, height, width, _ = video.shape
        place[:count, :, :height, :width] = video.transpose(0, 3, 1, 2) / np.float32(255)
    assert frozen(batch["video"]) == frozen(expected)


def test_videos_are_grouped_by_their_upright_aspect(client, host, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "videos")
    for name, size in (("wide", (64, 48)), ("tall", (48, 64))):
        path = tmp_path / f"videos/1/{name}.mp4"
        write_video(path, 2, size, prepare=lambda stream: stream.set_display_rotation(90))
    source = sources.VideoFolder(tmp_path / "videos", name_field="name")
    pipeline = Pipeline(source).map(ops.DecodeVideo(1)).shuffle()
    for batch in client.loader(host(pipeline.batch(2, collate="list", group_by="aspect"))):
        assert len({clip.shape[1] < clip.shape[2] for clip in batch["video"]}) == 1


@pytest.mark.parametrize("last", [[], [ops.ToCthw()]])
def test_cutmix_takes_one_window_from_all_frames(client, host, folder, centres, last):
    pipeline = Pipeline(sources.VideoFolder(folder)).map(CENTRES, last)
    (batch,) = client.loader(host(pipeline.batch(6, mix={"cutmix_alpha": 1000})))
    mixed = batch["video"].swapaxes(1, 2) if last else batch["video"]
    window = (mixed != centres).any(axis=(0, 1, 2))
    assert frozen(mixed) == frozen(np.where(window, np.roll(centres, 1, axis=0), centres))
    assert batch["label"][0, 1] == pytest.approx(window.mean())
    assert window.any()


def test_mixup_blends_whole_clips(client, host, folder, centres):
    pipeline = Pipeline(sources.VideoFolder(folder)).map(CENTRES)
    (batch,) = client.loader(host(pipeline.batch(6, mix={"mixup_alpha": 1000})))
    own = batch["label"][0, 0]
    assert 0.4 < own < 0.6
    expected = own * centres + (1 - own) * np.roll(centres, 1, axis=0)
    np.testing.assert_allclose(batch["video"], expected, atol=1e-6)


@pytest.mark.full
def test_torch_finishes_clips_as_numpy_does(client, host, folder):
    library("torch")
    from feedline.torch import TorchLoader

    last = [ops.Normalize((0.4, 0.5, 0.6), 0.2), ops.RandomErasing(1), ops.ToCthw()]
    pipeline = Pipeline(sources.VideoFolder(folder)).map(RECIPE, last)
    name = host(pipeline.batch(3, mix={"mixup_alpha": 1, "cutmix_alpha": 1}))
    for ours, theirs in zip(client.loader(name), TorchLoader(client.loader(name)), strict=True):
        assert ours["video"].shape == (3, 3, 4, 24, 24)
        assert frozen(ours["video"]) == frozen(theirs["video"].numpy())


def test_a_local_run_keeps_its_tables_for_the_next(folder, tmp_path, monkeypatch):
    def run():
        pipeline = Pipeline(sources.VideoFolder(folder)).map(RECIPE)
        with feedline.local(pipeline, workers=0, state_dir=tmp_path) as loader:
            return record(loader)

    first = run()
    monkeypatch.delattr("feedline_service.execution.caching.seeking.learn")
    assert run() == first


def test_a_bad_file_is_named_or_skipped_in_every_epoch(client, host, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "videos")
    (path := tmp_path / "videos/0/1.mp4").write_bytes(path.read_bytes()[:2000])
    pipeline = Pipeline(sources.VideoFolder(tmp_path / "videos")).map(RECIPE).batch(2)
    with pytest.raises(DataError, match=r"1\.mp4.*cut short"):
        list(client.loader(host(pipeline)))
    loader = client.loader(host(pipeline.on_error("skip")))
    assert [sorted(by_id(loader)) for _ in range(2)] == [[0, 2, 3, 4, 5]] * 2


@pytest.mark.parametrize(
    ("chain", "is_left"),
    [
        ([ops.DecodeVideo()], True),
        ([ops.Rename({"video": "film"}), ops.DecodeVideo(field="film")], True),
        ([ops.Views({"a": [ops.DecodeVideo()], "b": [ops.DecodeVideo()]}, field="video")], True),
        ([ops.RandomChoice([ops.DecodeVideo(2), ops.DecodeVideo(2, 2)])], True),
        ([ops.Views({"a": [ops.DecodeVideo()], "b": []}, field="video")], False),
        ([ops.Function(abs, field="video"), ops.DecodeVideo()], False),
        ([], False),
    ],
)
def test_a_video_is_left_unread_only_for_decode_video(chain, is_left):
    fields = {"video": Field(BYTES), "other": Field(BYTES)}
    steps = make_plan(chain, fields, Limits(), None).steps
    unread = leaving_long_files(Site(None, Limits()), fields, steps).unread
    assert unread == ({"video"} if is_left else set())


@pytest.mark.full
def test_a_long_file_is_read_once_and_then_only_near_each_clip(tmp_path):
    lossless = {"x264-params": "keyint=10:qp=0", "preset": "ultrafast"}
    path = write_video(tmp_path / "videos/long.mp4", 600, (96, 128), options=lossless)
    expected, size = decoded(path), path.stat().st_size
    pipeline = Pipeline(sources.VideoFolder(path.parent)).map(RECIPE[0]).cache()

    def bytes_read_in_three_epochs(server):
        loader, counts = server.client.loader("long"), []
        for _ in range(4):
            (batch,) = loader
            np.testing.assert_array_equal(batch["video"][0], expected[batch["numbers"][0]])
            workers = psutil.Process(server.process.pid).children(recursive=True)
            counts.append(sum(worker.io_counters().read_chars for worker in workers))
        return counts[-1] - counts[0]

    with Server(roots=[tmp_path], workers=1) as server:
        server.client.put("long", pipeline)
        assert bytes_read_in_three_epochs(server) < size / 5
    with Server("--max-seek-bytes=0", roots=[tmp_path], workers=1) as server:
        server.client.put("long", pipeline)
        assert bytes_read_in_three_epochs(server) > size
