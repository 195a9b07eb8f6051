"""What all file sources share: braces in paths, and stamps for the cache."""

import gzip
import time

import numpy as np
import pytest

from feedline import Pipeline, SpecError, sources
from support.data import write
from support.datasets import write_parquet, write_tar
from support.records import tfrecord
from support.scans import read_all, reader_of


@pytest.mark.parametrize(
    ("path", "lines"),
    [
        ("a/{08..10}.txt", ["a/08.txt", "a/09.txt", "a/10.txt"]),
        ("{b,a}/08.txt", ["b/08.txt", "a/08.txt"]),
        ("{a,b}/0*", ["a/08.txt", "a/09.txt", "b/08.txt"]),
        ("{b,c}", ["{b,c}/1.txt"]),
        ("{b,c}/*.txt", ["{b,c}/1.txt"]),
        ("{b,c}/1.txt", ["{b,c}/1.txt"]),
    ],
)
def test_braces_expand_unless_the_name_exists(tmp_path, path, lines):
    for name in ("a/08.txt", "a/09.txt", "a/10.txt", "b/08.txt", "{b,c}/1.txt"):
        write(tmp_path / name, name)
    assert [each["text"] for each in read_all(sources.Text(tmp_path / path))] == lines


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("{1..2}.txt", r"2\.txt' does not exist"),
        ("{1..2.txt", "do not pair up"),
        ("{1..99999999999}.txt", "over 1,000,000 paths"),
        (f"{{1.txt,{'../' * 30}{__file__}}}", "outside the data roots"),
    ],
    ids=["gap", "unpaired", "endless", "outside"],
)
def test_bad_braces_are_named(tmp_path, host, path, message):
    write(tmp_path / "1.txt", "one")
    with pytest.raises(SpecError, match=message):
        host(Pipeline(sources.Text(f"{tmp_path}/{path}")))


def test_a_stamp_follows_the_file_that_is_read(tmp_path):
    def write_all(mark):
        np.save(tmp_path / "a.npy", [ord(mark)])
        write(tmp_path / "a.jpg", mark)
        return [
            sources.Arrays(tmp_path / "a.npy"),
            sources.Text(write(tmp_path / "a.txt", mark)),
            sources.Jsonl(write(tmp_path / "a.jsonl", f'{{"a": "{mark}"}}')),
            sources.TFRecord(write(tmp_path / "a.rec", tfrecord({"n": ("int64", [ord(mark)])}))),
            sources.WebDataset(write_tar(tmp_path / "a.tar", {"a.txt": mark})),
            sources.Parquet(write_parquet(tmp_path / "a.parquet", {"a": [mark]})),
            sources.Csv(tmp_path / "a.csv"),
            sources.Text(write(tmp_path / "a.gz", gzip.compress(mark.encode()))),
        ]

    def stamps():
        while None in (found := [reader.stamp(0) for reader in readers]):
            time.sleep(0.02)  # A file that was only just written has none yet.
        return found

    write(tmp_path / "a.csv", "a.jpg")
    readers = list(map(reader_of, write_all("x")))
    before = stamps()
    assert stamps() == before
    write_all("y")
    assert [old != new for old, new in zip(before, stamps(), strict=True)] == [True] * 7 + [False]
