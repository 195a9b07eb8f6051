"""Keys that S3 allows and that no file's path could be."""

import pytest

from feedline import SpecError, sources
from feedline_service.core.rng import Rng
from support.scans import reader_of
from support.small_s3 import small_s3

STRAY = "objects whose keys are not file paths"
PLAIN = {"a.txt": b"a", "b c+%20#?.txt": b"b", "sub/é\\.txt": b"c"}
ODD = {
    "doubled": ["/x.txt", "/deep/y.txt"],
    "doubled below": ["sub//x.txt"],
    "dots": ["./x.txt", "../y.txt"],
    "control": ["x\ty.txt", "z\t/a.txt"],
    "ends in a slash": ["x.txt/"],
    "named as a folder": ["sub"],
}
MARKERS = ["", "sub/", "empty/", "/", "/more/"]


@pytest.fixture(scope="module")
def store():
    objects = {"only//a.txt": b"a", "/first.txt": b"x", "top.txt": b"top"}
    for folder, keys in ODD.items():
        inside = PLAIN | dict.fromkeys(MARKERS, b"") | dict.fromkeys(keys, b"odd")
        objects |= {f"{folder}/{key}": body for key, body in inside.items()}
    with small_s3(objects) as store:
        yield store


def read(path):
    reader = reader_of(sources.Text(f"s3://odd/{path}"), roots=["s3://odd"])
    texts = [reader.read(number, Rng(0, 0, number, 0))["text"] for number in range(len(reader))]
    return texts, reader.index.summary.about


@pytest.mark.parametrize("pattern", ["", "/**/*.txt"])
@pytest.mark.parametrize("folder", ODD)
def test_each_object_is_read_or_counted(store, folder, pattern):
    texts, about = read(folder + pattern)
    assert texts == ["a", "b", "c"]
    assert about["left_out"] == {STRAY: len(ODD[folder])}
    assert "copy any that are data to plain keys" in about["warnings"][0]


def test_a_key_that_begins_with_a_slash_is_counted(store):
    texts, about = read("*.txt")
    assert (texts, about["left_out_examples"]) == (["top"], {STRAY: ["s3://odd//first.txt"]})


def test_a_folder_of_nothing_else_is_refused_with_the_cause(store):
    with pytest.raises(SpecError, match=f"found no files.*left out 1 {STRAY}"):
        read("only")
