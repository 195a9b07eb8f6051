"""What `video_folder` does otherwise than `image_folder`, whose code it shares."""

from unittest import mock

import pytest

from feedline import SpecError, sources
from support.data import write
from support.scans import read_all, reader_of


@pytest.fixture
def top(tmp_path):
    for name in ("run/b.MP4", "run/deep/a.mkv", "run/poster.jpg", "jump/c.avi", "jump/.d.avi"):
        write(tmp_path / name, name)
    return tmp_path


def pairs(source):
    return [(sample["video"].decode(), sample["label"]) for sample in read_all(source)]


def test_class_folders_give_labels_and_indexing_opens_no_file(top):
    with mock.patch("feedline_service.storage.local_files._judged") as opened:
        about = reader_of(sources.VideoFolder(top)).index.summary.about
    assert not opened.called
    assert about["classes"] == {"jump": 0, "run": 1}
    assert about["left_out"]["files of another format"] == 1
    expected = [("jump/c.avi", 0), ("run/b.MP4", 1), ("run/deep/a.mkv", 1)]
    assert pairs(sources.VideoFolder(top)) == expected
    assert pairs(sources.VideoFolder(top, {"jump": 7, "swim": 2})) == [("jump/c.avi", 7)]


def test_a_flat_folder_has_no_labels(top):
    assert read_all(sources.VideoFolder(top / "jump")) == [{"video": b"jump/c.avi"}]


def test_a_metadata_file_names_the_videos(top):
    write(top / "metadata.csv", "file_name,text,poster_file_name\nrun/b.MP4,fast,run/poster.jpg\n")
    source = sources.VideoFolder(top, metadata=True)
    assert read_all(source) == [
        {"video": b"run/b.MP4", "text": "fast", "poster": b"run/poster.jpg"}
    ]
    assert (
        reader_of(source).index.summary.about["left_out"]["videos that the metadata does not name"]
        == 2
    )
    picked = sources.VideoFolder(top, metadata=True, fields="text")
    assert read_all(picked) == [{"video": b"run/b.MP4", "text": "fast"}]


def test_a_folder_of_the_other_medium_names_its_source(top, photos):
    with pytest.raises(SpecError, match=r"holds no images .*it holds videos, so use video_folder"):
        reader_of(sources.ImageFolder(top / "jump"))
    with pytest.raises(SpecError, match=r"holds no videos .*it holds images, so use image_folder"):
        reader_of(sources.VideoFolder(photos))
