"""What `audio_folder` does otherwise than `image_folder`, whose code it shares."""

from unittest import mock

import pytest

from feedline import SpecError, sources
from support.data import write
from support.scans import read_all, reader_of


@pytest.fixture
def top(tmp_path):
    for name in ("yes/b.WAV", "yes/deep/a.opus", "yes/cover.jpg", "no/c.flac"):
        write(tmp_path / name, name)
    return tmp_path


def test_class_folders_give_labels_and_indexing_opens_no_file(top):
    with mock.patch("feedline_service.storage.local_files._judged") as opened:
        about = reader_of(sources.AudioFolder(top)).index.summary.about
    assert not opened.called
    assert about["classes"] == {"no": 0, "yes": 1}
    assert read_all(sources.AudioFolder(top)) == [
        {"audio": b"no/c.flac", "label": 0},
        {"audio": b"yes/b.WAV", "label": 1},
        {"audio": b"yes/deep/a.opus", "label": 1},
    ]
    assert read_all(sources.AudioFolder(top / "no")) == [{"audio": b"no/c.flac"}]


@pytest.mark.parametrize("column", ["file_name", "audio_file_name"])
def test_a_metadata_file_names_the_recordings(top, column):
    write(top / "metadata.csv", f"{column},transcription\nyes/b.WAV,yes\n")
    source = sources.AudioFolder(top, metadata=True)
    assert read_all(source) == [{"audio": b"yes/b.WAV", "transcription": "yes"}]
    left_out = reader_of(source).index.summary.about["left_out"]
    assert left_out["recordings that the metadata does not name"] == 2


def test_a_folder_of_another_medium_names_its_source(top, photos):
    with pytest.raises(SpecError, match=r"no images .*it holds recordings, so use audio_folder"):
        reader_of(sources.ImageFolder(top / "no"))
    with pytest.raises(SpecError, match=r"no recordings .*it holds images, so use image_folder"):
        reader_of(sources.AudioFolder(photos))
