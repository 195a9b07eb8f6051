"""`clips`, indexed and read in this process."""

import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

from feedline import DataError, SpecError
from feedline.sources import (
    Balanced,
    Clips,
    Concat,
    Csv,
    Filter,
    Jsonl,
    Mix,
    Parquet,
    Split,
    VideoFolder,
)
from feedline_service.core.extents import Extent
from feedline_service.core.failures import ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.media.video import learning
from feedline_service.media.video.table import FrameTable
from support.data import write
from support.datasets import write_parquet
from support.scans import read_all, reader_of
from support.videos import plain_frames, write_video

SMALL = (16, 16)
STRETCH = {"start_field": "start", "end_field": "end"}
COLUMNS = {"video": {"dtype": "file"}, "start": "start", "end": "end"}


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """Videos of 10 s and 3 s."""
    top = tmp_path_factory.mktemp("long")
    write_video(top / "a/long.mp4", 100, SMALL)
    write_video(top / "b/short.mp4", 30, SMALL)
    return top


def windows(source, **options):
    return [(each["video"].start, each["video"].end) for each in read_all(source, **options)]


def table(top, folder, *rows):
    file = write(folder / "t.csv", "\n".join(["video,start,end", *rows]))
    return Csv(file, COLUMNS, root=top)


def test_each_window_is_a_sample_with_its_rows_fields(top):
    source = Clips(VideoFolder(top, name_field="file"), 4, 2, window_field="at", name_field="name")
    samples = read_all(source)
    expected = [(0, 4), (2, 6), (4, 8), (6, 10), (0, 3)]
    assert windows(source) == [tuple(sample["at"]) for sample in samples] == expected
    assert [sample["label"] for sample in samples] == [0, 0, 0, 0, 1]
    assert [sample["name"] for sample in samples[3:]] == [
        "a/long.mp4, 6 to 10 s",
        "b/short.mp4, 0 to 3 s",
    ]
    assert reader_of(source).name(1) == f"{top}/a/long.mp4, 2 to 6 s"
    assert reader_of(source).index.summary.about["classes"] == {"a": 0, "b": 1}
    for sample in samples:
        excerpt, file = sample["video"], (top / sample["file"]).read_bytes()
        assert isinstance(excerpt.file, Extent)
        assert bytes(excerpt.file) == file
        assert isinstance(excerpt.table, memoryview)
        assert excerpt.table == learning.learn(file, reader_of(source).site.limits).to_bytes()
    assert windows(Clips(VideoFolder(top), 4)) == [(0, 4), (4, 8), (0, 3)]


@pytest.mark.parametrize(
    ("rate", "frames", "seconds", "step"),
    [
        (10, 100, "3/10", "1/10"),
        (30, 96, "16/30", "16/30"),
        ("30000/1001", 120, "1001/1000", "1001/10000"),
        ("30000/1001", 120, "1", "1/10"),
    ],
)
def test_windows_hold_the_frames_that_exact_arithmetic_gives(tmp_path, rate, frames, seconds, step):
    rate, seconds, step = map(Fraction, (rate, seconds, step))
    file = write_video(tmp_path / "v.mp4", frames, SMALL, rate=rate)
    times = [frame.pts * frame.time_base for frame in plain_frames(file)]
    starts = [n * step for n in range(1000) if n * step + seconds <= frames / rate]
    expected = [[start <= t < start + seconds for t in times] for start in starts]
    source = Clips(VideoFolder(tmp_path), float(seconds), float(step))
    learnt = learning.learn(file.read_bytes(), reader_of(source).site.limits).times
    assert [((a <= learnt) & (learnt < b)).tolist() for a, b in windows(source)] == expected


def test_a_containers_rounding_loses_no_window(tmp_path):
    write_video(tmp_path / "v.mkv", 96, SMALL, rate=24)
    assert windows(Clips(VideoFolder(tmp_path), 2)) == [(0, 2), (2, 4)]


def test_a_tables_stretches_are_samples_and_indexing_opens_no_video(top, tmp_path):
    rows = table(top, tmp_path, "a/long.mp4,0.1,2", "b/short.mp4,1,99", "a/long.mp4,3,4.5")
    with mock.patch("os.pread") as pread:
        assert windows(Clips(rows, **STRETCH)) == [(0.1, 2), (1, 99), (3, 4.5)]
    assert not pread.called
    assert windows(Clips(rows, end_field="end"))[0] == (0, 2)
    assert windows(Clips(rows, start_field="start"))[0] == (0.1, math.inf)
    assert (
        reader_of(Clips(rows, start_field="start")).name(0).endswith("long.mp4, 0.1 s to the end")
    )


def test_a_start_in_float32_is_taken_as_it_was_written(top, tmp_path):
    columns = {"video": ["a/long.mp4"], "start": np.float32([0.1]), "end": np.float32([0.3])}
    rows = Parquet(write_parquet(tmp_path / "t.parquet", columns), COLUMNS, root=top)
    assert windows(Clips(rows, **STRETCH)) == [(0.1, 0.3)]


def test_windows_lie_within_stretches_and_each_video_is_learnt_once(top, tmp_path):
    lines = ["a/long.mp4,0.1,4.1", "b/short.mp4,2.5,3.9", "a/long.mp4,5,6", "a/long.mp4,6.5,10.5"]
    with mock.patch.object(learning, "learn", wraps=learning.learn) as learn:
        samples = read_all(Clips(table(top, tmp_path, *lines), 2, **STRETCH))
    assert learn.call_count == 2
    excerpts = [sample["video"] for sample in samples]
    expected = [(0.1, 2.1), (2.1, 4.1), (2.5, 3), (5, 6), (6.5, 8.5)]
    assert [(each.start, each.end) for each in excerpts] == expected
    assert [sample["start"] for sample in samples] == [0.1, 0.1, 2.5, 5, 6.5]
    tables = [each.table for each in excerpts]
    assert tables[0] == tables[3] != tables[2]
    assert np.shares_memory(np.asarray(tables[0]), np.asarray(tables[3]))


def test_a_limit_ends_the_learning(top, tmp_path):
    rows = table(top, tmp_path, "a/long.mp4,0,10", "gone.mp4,0,1")
    assert windows(Clips(rows, 1, limit=3)) == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("row", "seconds", "reason"),
    [
        ("a/long.mp4,-1,2", None, "it starts at -1 s, which is before the video does"),
        ("a/long.mp4,2,2", None, "it ends at 2 s, and starts no sooner, at 2 s"),
        ("a/long.mp4,3,2", 1, "it ends at 2 s, and starts no sooner, at 3 s"),
        ("a/long.mp4,,2", None, "the column 'start' is empty"),
        ("a/long.mp4,1,", 1, "the column 'end' is empty"),
        ("a/long.mp4,1,0:05", None, "the column 'end' is '0:05', which is not a number"),
        ("a/long.mp4,10,12", 1, "it starts at 10 s, but the video lasts only 10 s"),
        ("a/long.mp4,1,2000", 1, "it ends at 2000 s, but the video lasts only 10 s"),
        ("a/gone.mp4,1,2", 1, "the column 'video' names 'a/gone.mp4', which was no file"),
    ],
)
def test_a_bad_row_fails_the_put_or_is_left_out(top, tmp_path, row, seconds, reason):
    good = [f"a/long.mp4,{n},{n + 1}" for n in range(3)]
    source = Clips(table(top, tmp_path, row, *good), seconds, **STRETCH)
    with pytest.raises(DataError, match=rf"t\.csv, line 2, .*: {reason}.*on_error: skip"):
        reader_of(source)
    assert windows(source, skips=True) == [(0, 1), (1, 2), (2, 3)]
    about = reader_of(source, skips=True).index.summary.about
    assert about["left_out"] == {"samples that cannot be cut into clips": 1}
    assert reason in about["warnings"][-1]


def test_a_bad_video_fails_the_put_or_is_left_out(top, tmp_path):
    write(tmp_path / "0.mp4", "no video")
    write(tmp_path / "1.mp4", file := (top / "b/short.mp4").read_bytes())
    with pytest.raises(DataError, match=r"0\.mp4 cannot be cut into clips: .*on_error: skip"):
        reader_of(source := Clips(VideoFolder(tmp_path), 4))
    reader = reader_of(source, skips=True)
    assert len(reader) == 1
    excerpt = reader.read(0, Rng(0, 0, 0, 0))["video"]
    assert excerpt.table == learning.learn(file, reader.site.limits).to_bytes()
    write(tmp_path / "1.mp4", file + b"more")
    with pytest.raises(ChangedDataError):
        excerpt.file.read(0, 10)
    write(tmp_path / "1.mp4", "nor this")
    with pytest.raises(SpecError, match="no samples; it left out 2 samples that cannot be cut"):
        reader_of(source, skips=True)


def test_the_windows_are_content_and_the_tables_are_not(top):
    def content(*arguments, **options):
        inner = Clips(VideoFolder(top), *arguments, **options)
        return reader_of(Concat([inner])).index.summary.content

    before = content(4, 2)
    with mock.patch.object(FrameTable, "to_bytes", return_value=b"of another FFmpeg"):
        assert content(4, 2) == before
    assert len({before, content(4, 1.9), content(4), content(4, 2, window_field="at")}) == 4


def test_other_sources_go_around_it(top, tmp_path):
    clips = Clips(VideoFolder(top, name_field="file"), 4, 2)
    assert windows(Filter(clips, {"label": "b"})) == [(0, 3)]
    assert len(windows(Filter(clips, {"file": "a/long.mp4"}))) == 4
    assert reader_of(Balanced(clips)).quotas.sizes.tolist() == [4, 1]
    other = Clips(table(top, tmp_path, "b/short.mp4,1,2"), **STRETCH)
    both = Mix([other, clips], [1, 1], 6, fields="video")
    assert windows(both) == [(1, 2), *windows(clips)]


def test_a_split_around_it_warns_unless_videos_stay_together(top):
    def warnings(source):
        return reader_of(source).index.summary.about.get("warnings", [])

    clips = Clips(VideoFolder(top, name_field="file"), 4, 2)
    assert "put the split inside clips" in warnings(Split(clips, "train", 1))[0]
    assert not warnings(Split(clips, "train", 1, together="file"))
    assert not warnings(Clips(Split(VideoFolder(top), "train", 1), 4))


def test_what_it_cannot_do_is_refused_by_name(top, tmp_path):
    folder = VideoFolder(top)
    lines = write(tmp_path / "t.jsonl", '{"video": "a/long.mp4", "start": "00:00:01"}')
    as_files = Jsonl(lines, {"video": {"dtype": "file"}, "start": "start"}, root=top)
    for make, message in [
        (lambda: Clips(folder), "seconds: this is required, unless start_field"),
        (lambda: Clips(folder, step=1, end_field="end"), "seconds: this is required with step"),
        (lambda: Clips(folder, 0), "seconds: "),
        (lambda: Clips(folder, 1, field="mp4"), "field: the source has no field 'mp4'"),
        (lambda: Clips(folder, 1, field="label"), "field: 'label' is not one video's file"),
        (lambda: Clips(Jsonl(lines), 1), "field: .*declare dtype: file"),
        (lambda: Clips(as_files, start_field="start"), "start_field: 'start' holds text"),
        (lambda: Clips(folder, end_field="end"), "end_field: the source has no field 'end'"),
        (lambda: Clips(folder, 1, window_field="label"), "window_field: there is a field"),
        (lambda: Clips(Balanced(folder), 1), "source: .*put clips inside"),
        (lambda: Split(Clips(folder, 4), "train", together="video"), "together: .*inside clips"),
        (lambda: Filter(Clips(folder, 4), {"video": {"min_length": 1}}), "video: .*inside clips"),
    ]:
        with pytest.raises(SpecError, match=message):
            reader_of(make())
    with pytest.raises(DataError, match="--max-spool-bytes"):
        reader_of(Clips(folder, 1, 0.001), max_spool_bytes=50_000)
