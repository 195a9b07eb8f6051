"""What every composite does with its members."""

import shutil

import pytest

from feedline import DataError, sources
from feedline.sources import Balanced, Concat, Filter, Split
from feedline_service.storage.roots import Roots
from support import plugin
from support.annotated import write_coco
from support.composed import PARTS, table
from support.data import write
from support.scans import read_all, reader_of


def test_no_image_is_read_for_what_the_index_knows(photos, tmp_path, monkeypatch):
    coco, read = sources.Coco(*write_coco(tmp_path, 9)), Roots.read

    def read_no_image(roots, path, *arguments):
        assert not path.endswith((".jpg", ".png"))
        return read(roots, path, *arguments)

    monkeypatch.setattr(Roots, "read", read_no_image)
    folder = Split(Concat([sources.ImageFolder(photos)] * 2), "train", stratify="label")
    reader_of(Balanced(Filter(folder, {"label": {"none_of": "class1"}})))
    where = {
        "labels": {"contains": "thing 2"},
        "boxes": {"max_length": 2},
        "image_id": {"min": 103},
        "original_size": {"contains": 90},
    }
    reader = reader_of(Filter(Split(Concat([coco], limit=8), "train", 0), where))
    assert [reader.name(n) for n in range(len(reader))] == [str(tmp_path / "images/6.png")]


def test_what_cannot_be_read_follows_on_error_but_stays_in_a_split(tmp_path):
    text = sources.Text(write(tmp_path / "a.txt", b"one\n\xff\ntwo\ntwo\n"))
    for source in (Filter(text, {"text": {"min_length": 1}}), Balanced(text, "text")):
        with pytest.raises(DataError, match=r"a\.txt, line 2.*on_error: skip"):
            reader_of(source)
        assert [each["text"] for each in read_all(source, skips=True)] == ["one", "two", "two"]
        (warning,) = reader_of(source, skips=True).index.summary.about["warnings"]
        assert "left out 1 sample(s)" in warning
        assert "a.txt, line 2: it is not UTF-8" in warning
    parts = [reader_of(Split(text, part, 1, together="text")) for part in PARTS[:2]]
    assert sum(map(len, parts)) == 4


def test_where_the_members_lie_is_no_part_of_the_content(photos, tmp_path):
    contents = {
        reader_of(Balanced(Split(sources.ImageFolder(folder), "train"))).index.summary.content
        for folder in (photos, shutil.copytree(photos, tmp_path / "elsewhere"))
    }
    assert len(contents) == 1


def test_stamps_are_the_members_own(photos):
    folder = sources.ImageFolder(photos)
    members = [folder, plugin.Squares(2)]
    reader = reader_of(Filter(Concat(members[:1] * 2), {"label": 2}))
    assert reader.stamp(len(reader) - 1) == reader_of(folder).stamp(36) is not None
    assert reader_of(Concat(members, fields="label")).stamp(37) is None


def test_reads_go_to_threads_for_a_remote_member_unless_users_code_would(photos, monkeypatch):
    folder = sources.ImageFolder(photos)
    assert not reader_of(Concat([folder])).is_remote
    monkeypatch.setattr(type(reader_of(folder)), "is_remote", True, raising=False)
    local = table(label=[1])
    assert reader_of(Balanced(Concat([folder, local], fields="label"))).is_remote
    assert not reader_of(Concat([folder, Concat([plugin.Squares()])], fields="label")).is_remote
