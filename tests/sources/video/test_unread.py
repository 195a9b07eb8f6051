"""Files that a reader leaves where they are."""

import os
import random
import time
from dataclasses import replace
from unittest import mock

import pytest

from feedline import sources
from feedline_service.core.extents import Extent
from feedline_service.core.failures import ChangedDataError, OutageError
from feedline_service.core.rng import Rng
from feedline_service.sources.reader import reopened
from feedline_service.storage.outages import PATIENCE
from support.data import frozen
from support.datasets import write_parquet
from support.scans import indexed, read_all, reader_of
from support.small_s3 import small_s3
from support.video_sources import AS_BYTES, FOLDER, HOLDERS, IN_PLACE, SPOOLED, write_holders

FILES = [random.Random(n).randbytes(100_000 + n) for n in range(2)]
NEAR = 3 * 4096
"""A read is widened to the blocks that have checksums, and a table's row is read too."""


def unread(source, root, folder, above=-1):
    """Each sample, with its video unread."""
    plain = indexed(source, folder, roots=[root])
    reader = reopened(plain, replace(plain.site, unread=frozenset({"video"}), unread_above=above))
    return lambda number: reader.read(number, Rng(0, 0, number, 0))


def identity_of(extent):
    """A file has none until its clock has moved on."""
    while (identity := extent.identity()) is None:
        time.sleep(0.01)
    return identity


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    return write_holders(tmp_path_factory.mktemp("holders"), FILES)


class Watched(bytes):
    """Notes the ranges that are sent of it."""

    sent = []  # noqa: RUF012

    def __getitem__(self, span):
        self.sent.append(len(part := super().__getitem__(span)))
        return part


@pytest.fixture(scope="module")
def store(top):
    files = filter(os.path.isfile, top.rglob("*"))
    with small_s3({str(f.relative_to(top)): Watched(f.read_bytes()) for f in files}) as store:
        yield store


@pytest.mark.parametrize("kind", HOLDERS)
def test_only_the_field_that_is_named_is_left_unread(top, tmp_path, kind):
    read, plain = unread(HOLDERS[kind], top, tmp_path), read_all(HOLDERS[kind], roots=[top])
    assert [sample["video"] for sample in plain] == FILES
    assert {type(sample["video"]) for sample in plain} == {bytes}
    for number, file in enumerate(FILES):
        video = (sample := read(number))["video"]
        assert isinstance(video, bytes if kind in AS_BYTES else Extent)
        assert len(video) == len(file)
        assert frozen(sample | {"video": bytes(video)}) == frozen(plain[number])


@pytest.mark.parametrize("kind", ["video_folder", "webdataset", "paired", "csv", "parquet"])
def test_short_files_may_be_read_all_the_same(top, tmp_path, kind):
    read = unread(HOLDERS[kind], top, tmp_path, above=len(FILES[0]))
    assert read(0)["video"] == FILES[0]
    assert isinstance(read(1)["video"], Extent)


@pytest.mark.parametrize("kind", IN_PLACE | SPOOLED)
def test_a_part_costs_only_the_bytes_near_it(top, tmp_path, kind):
    read = unread(HOLDERS[kind], top, tmp_path)
    with mock.patch("os.pread", wraps=os.pread) as pread:
        assert (video := read(1)["video"]).read(50_000, 100) == FILES[1][50_000:50_100]
    assert 100 * (kind in IN_PLACE) <= sum(call.args[1] for call in pread.call_args_list) <= NEAR
    assert video.read(len(video) - 3, 3) == FILES[1][-3:]
    assert video.read(7, 0) == b""
    assert identity_of(video) == identity_of(read(1)["video"]) != identity_of(read(0)["video"])


@pytest.mark.parametrize("kind", IN_PLACE)
def test_a_part_of_an_object_is_fetched_by_its_range(store, tmp_path, kind):
    read = unread(HOLDERS[kind], "s3://unread", tmp_path)
    Watched.sent.clear()
    with mock.patch.object(store, "fault", return_value=None) as requests:
        assert read(1)["video"].read(50_000, 100) == FILES[1][50_000:50_100]
    assert requests.call_count == len(Watched.sent)
    assert 100 <= sum(Watched.sent) <= NEAR


def test_an_object_that_is_replaced_or_away_says_so(store, tmp_path):
    video, key = unread(FOLDER, "s3://unread", tmp_path)(0)["video"], "classes/class0/0.mp4"
    before = video.identity()
    with mock.patch.dict(store.objects, {key: FILES[0][::-1]}):
        video.roots.renew_stamps()
        assert video.identity() not in (before, None)
    with mock.patch.dict(store.objects, {key: FILES[1]}), pytest.raises(ChangedDataError):
        video.read(0, 10)
    with (
        mock.patch.object(store, "fault", return_value=503),
        mock.patch.multiple(PATIENCE, retry_seconds=0.05, gave_up=None),
        pytest.raises(OutageError),
    ):
        video.read(0, 10)


@pytest.mark.parametrize(
    ("kind", "name", "has_sums"),
    [
        ("video_folder", "classes/class0/0.mp4", False),
        ("csv", "described/0.mp4", False),
        ("webdataset", "shard.tar", True),
        ("parquet", "plain.parquet", True),
    ],
)
def test_a_changed_file_is_noticed_as_a_whole_read_notices_it(tmp_path, kind, name, has_sums):
    file = write_holders(tmp_path / "data", FILES) / name
    video = unread(HOLDERS[kind], tmp_path / "data", tmp_path)(0)["video"]
    before, part = identity_of(video), FILES[0][50_000:50_100]
    file.write_bytes(file.read_bytes().replace(part, part[::-1]))
    assert identity_of(video) != before
    if has_sums:
        with pytest.raises(ChangedDataError, match="other bytes"):
            video.read(50_000, 100)
    file.write_bytes(file.read_bytes() + b"more")
    with pytest.raises(ChangedDataError, match="when indexed"):
        video.read(0, 10)


def test_a_member_gives_none_of_its_neighbours_bytes(top, tmp_path):
    video = unread(HOLDERS["webdataset"], top, tmp_path)(0)["video"]
    with pytest.raises(ValueError, match="not within"):
        video.read(len(video) - 1, 2)


def test_a_member_keeps_the_name_of_its_extension(top):
    assert list(read_all(sources.WebDataset(top / "shard.tar"))[0]) == ["mp4", "text"]


def test_hugging_faces_videos_that_are_only_paths_get_advice(top, tmp_path):
    rows = {"video": [{"bytes": None, "path": f"described/{n}.mp4"} for n in range(2)], "n": [0, 1]}
    table = write_parquet(tmp_path / "t.parquet", rows, {"video": {"_type": "Video"}})
    warnings = reader_of(sources.Parquet(table)).index.summary.about["warnings"]
    assert "fields: {video: {key: video.path, dtype: file}}" in warnings[-1]
    advised = sources.Parquet(table, {"video": {"key": "video.path", "dtype": "file"}}, root=top)
    assert [sample["video"] for sample in read_all(advised)] == FILES
