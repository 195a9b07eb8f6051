"""Each source of videos into `decode_video`, through real servers and workers."""

import os
from itertools import islice

import numpy as np
import pytest

from feedline import DataError, Pipeline, SpecError, ops
from feedline.sources import Clips, Concat, Csv, VideoFolder, WebDataset
from support.dask import on_dask
from support.data import frozen, record, write
from support.servers import Server
from support.small_s3 import SmallS3
from support.tiers import kept_processes
from support.video_sources import FOLDER, HOLDERS, write_holders
from support.videos import decoded, write_video

pytestmark = pytest.mark.full
WHOLE = ops.DecodeVideo(frames=None)
WINDOWS = [(0, 0), (0, 7), (0, 14), (1, 0), (1, 7)]
"""Of 1.2 s every 0.7 s: each one's video, and the first of its 12 frames."""


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [write_video(folder / f"{n}.mp4", 30 - 10 * n, seed=n) for n in range(2)]


@pytest.fixture(scope="module")
def frames(videos):
    return list(map(decoded, videos))


@pytest.fixture(scope="module")
def top(tmp_path_factory, videos):
    """The first file is padded, so that it is too long to be read whole."""
    first, second = (each.read_bytes() for each in videos)
    padding = (2 << 20).to_bytes(4) + b"free".ljust((2 << 20) - 4, b"\0")
    return write_holders(tmp_path_factory.mktemp("holders"), [first + padding, second])


@pytest.fixture(scope="module")
def served(top):
    with Server(roots=[top], workers=1, prelude=kept_processes()) as server:
        yield server.client


def clips_of(client, source, op=WHOLE, **options):
    pipeline = Pipeline(source, **options).map(op).batch(8, collate="list")
    client.put("p", pipeline, replace=True)
    (batch,) = client.loader("p")
    return [sample[op.field] for sample in batch.unbatch(valid_only=True)]


def assert_show(clips, expected):
    """Neighbouring frames differ by over ten levels."""
    assert [clip.shape for clip in clips] == [each.shape for each in expected]
    for clip, each in zip(clips, expected, strict=True):
        assert np.abs(clip.astype(int) - each).mean(axis=(1, 2, 3)).max() <= 1


def windows_of(frames):
    return [frames[video][first : first + 12] for video, first in WINDOWS]


@pytest.mark.parametrize("kind", HOLDERS)
def test_every_source_gives_its_videos_and_their_windows(served, frames, kind):
    assert_show(clips_of(served, HOLDERS[kind]), frames)
    assert_show(clips_of(served, Clips(HOLDERS[kind], 1.2, 0.7)), windows_of(frames))


def test_videos_that_are_decoded_can_have_names(served, frames):
    assert_show(clips_of(served, VideoFolder("classes", name_field="name")), frames)


def test_a_member_is_decoded_under_its_own_name(served, frames):
    shard, op = WebDataset("shard.tar"), ops.DecodeVideo(frames=None, field="mp4")
    assert_show(clips_of(served, shard, op), frames)
    assert_show(clips_of(served, Clips(shard, 1.2, 0.7, field="mp4"), op), windows_of(frames))


def test_a_tables_stretches_give_their_frames(served, top, frames):
    rows = ["video,start,end", "described/0.mp4,0.3,0.7", "described/1.mp4,1.45,9"]
    write(top / "stretches.csv", "\n".join([*rows, "described/1.mp4,5,6"]))
    table = Csv("stretches.csv", {"video": {"dtype": "file"}, "start": "start", "end": "end"})
    source = Clips(table, start_field="start", end_field="end", limit=2)
    assert_show(clips_of(served, source), [frames[0][3:7], frames[1][15:]])
    with pytest.raises(DataError, match=r"line 4, described/1\.mp4, 5 to 6 s"):
        clips_of(served, source.model_copy(update={"limit": None}))


def test_a_window_at_a_variable_rate_goes_by_the_frames_times(served, top):
    ticks = [5000, 5500, *range(8000, 9000, 100)]
    every = decoded(write_video(top / "variable/v.mkv", ticks=ticks))
    expected = [every[:2], every[1:2], every[1:2], every[2:]]
    assert_show(clips_of(served, Clips(VideoFolder("variable"), 1)), expected)


def test_a_window_that_is_not_decoded_is_refused(served):
    with pytest.raises(SpecError, match="only decode_video can take"):
        served.put("undecoded", Pipeline(Clips(FOLDER, 1)))


def test_windows_resume_on_other_ranks_and_are_cached(served):
    def samples(batches):
        return [frozen(sample) for batch in batches for sample in batch.unbatch(valid_only=True)]

    source = Clips(FOLDER, 1, 0.2, window_field="window")
    drawn = Pipeline(source).map(ops.DecodeVideo(frames=4))
    served.put("drawn", drawn.shuffle().batch(2))
    whole = samples(served.loader("drawn"))
    with served.loader("drawn") as loader:
        seen = samples(islice(loader, 3))
        state = loader.state_dict()
    for rank in range(2):
        with served.loader("drawn", rank=rank, world_size=2) as loader:
            loader.load_state_dict(state)
            seen += samples(loader)
    assert len(whole) == 17
    assert sorted(seen, key=whole.index) == whole
    for name, pipeline in {"drawn": drawn, "fixed": Pipeline(source).map(WHOLE)}.items():
        served.put(name, pipeline.batch(17), replace=True)
        served.put("kept", pipeline.cache().batch(17), replace=True)
        for epoch in range(2):
            assert record(served.loader("kept", epoch=epoch)) == record(
                served.loader(name, epoch=epoch)
            )


@pytest.mark.parametrize("more", [b"", b"more"])
def test_a_video_that_changes_stops_the_run_and_is_never_skipped(served, top, videos, more):
    file = write(top / "changing/0.mp4", data := videos[0].read_bytes())
    pipeline = Pipeline(Clips(VideoFolder("changing"), 3)).map(WHOLE).on_error("skip")
    served.put("changing", pipeline, replace=True)
    middle = len(data) // 2
    file.write_bytes(data[:middle] + bytes(8) + data[middle + 8 :] + more)
    with pytest.raises(DataError, match=r"0\.mp4.*(changed|indexed)"):
        list(served.loader("changing"))


def test_windows_come_from_object_storage(top, frames):
    objects = {
        str(f.relative_to(top)): f.read_bytes() for f in filter(os.path.isfile, top.rglob("*"))
    }
    with (
        SmallS3(objects) as store,
        Server(
            roots=["s3://videos"], workers=1, env=store.variables, prelude=kept_processes()
        ) as server,
    ):
        for kind in ("csv", "webdataset"):
            assert_show(clips_of(server.client, Clips(HOLDERS[kind], 1.2, 0.7)), windows_of(frames))


def test_a_cluster_learns_the_videos_of_a_source_within_another(top, frames):
    source = Concat([Clips(FOLDER, 3), Clips(HOLDERS["tgz"], 1.2, 0.7)], fields="video")
    with on_dask([top]) as (cluster, server):
        cluster.add_worker()
        assert_show(clips_of(server.client, source), [*frames, *windows_of(frames)])
