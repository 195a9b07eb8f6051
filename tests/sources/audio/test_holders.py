"""Recordings in the sources that hold any file, and filters on how long they last."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline
from feedline import DataError, Pipeline, SpecError, sources
from feedline_service.core.extents import Extent
from feedline_service.core.rng import Rng
from feedline_service.sources.reader import any_scan_spreads, reopened
from support.audio_sources import RATE, encoded, heard, noise, write_kaldi, write_lines
from support.data import write
from support.datasets import write_parquet, write_tar
from support.scans import indexed, read_all

SOUNDS = [noise(seconds, seed=seed) for seed, seconds in enumerate([0.5, 1, 2.25])]
FILES = {f"{number}.flac": encoded(each, "FLAC") for number, each in enumerate(SOUNDS)}
SENTENCES = ['"Go," she said.', 'A 12" record', '"An open quote']
PATH = {"audio": {"key": "path", "dtype": "file"}}
HOLDERS = {
    "audio_folder": sources.AudioFolder("clips"),
    "metadata": sources.AudioFolder("clips", metadata=True),
    "webdataset": sources.WebDataset("shard.tar", {"audio": "flac;wav", "text": "txt"}),
    "paired": sources.Paired("clips", {"audio": "*.flac"}),
    "common voice": sources.Csv("train.tsv", PATH | {"text": "sentence"}, root="clips"),
    "jsonl": sources.Jsonl("table.jsonl", PATH, root="clips"),
    "hugging face": sources.Parquet("hub.parquet"),
    "hugging face's paths": sources.Parquet(
        "paths.parquet", {"audio": {"key": "audio.path", "dtype": "file"}}, root="clips"
    ),
}
MIDDLE = {"duration": {"above": 0.5, "max": 2}}


def write_holders(top):
    for name, file in FILES.items():
        write(top / "clips" / name, file)
    write(top / "clips/metadata.csv", "\n".join(["file_name", *FILES]))
    write_tar(top / "shard.tar", FILES | {name.replace("flac", "txt"): name for name in FILES})
    rows = [f"c\t{name}\t{said}\t2\t\t\ten\t" for name, said in zip(FILES, SENTENCES, strict=True)]
    header = "client_id\tpath\tsentence\tup_votes\tage\tgender\tlocale\tsegment"
    write(top / "train.tsv", "\n".join([header, *rows]))
    write_lines(top / "table.jsonl", [{"path": name} for name in FILES])
    features = {"audio": {"_type": "Audio", "sampling_rate": RATE}}
    for table, files in (("hub", FILES), ("paths", dict.fromkeys(FILES))):
        column = [{"bytes": file, "path": name} for name, file in files.items()]
        write_parquet(top / f"{table}.parquet", {"audio": column}, features, compression="none")
    write_kaldi(top / "kaldi", "".join(f"{name} ../clips/{name}\n" for name in FILES))
    return top


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    return write_holders(tmp_path_factory.mktemp("holders"))


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_recording_can_stay_unread(top, tmp_path, kind):
    plain = indexed(HOLDERS[kind], tmp_path, roots=[top])
    reader = reopened(plain, replace(plain.site, unread=frozenset({"audio"})))
    assert len(reader) == len(SOUNDS)
    for number, sound in enumerate(SOUNDS):
        file = reader.read(number, Rng(0, 0, number, 0))["audio"]
        assert isinstance(file, Extent)
        assert_array_equal(heard(file), sound)


def test_common_voices_quotes_are_text(top):
    assert [each["text"] for each in read_all(HOLDERS["common voice"], roots=[top])] == SENTENCES


def test_a_member_keeps_the_name_of_its_extension(top):
    assert list(read_all(sources.WebDataset(top / "shard.tar"))[0]) == ["flac", "text"]


@pytest.mark.parametrize("source", [*HOLDERS.values(), sources.AudioManifest("kaldi")])
def test_a_filter_judges_durations_by_the_headers(top, tmp_path, source):
    reader = indexed(sources.Filter(source, MIDDLE), tmp_path, roots=[top])
    assert len(reader) == 1
    sample = reader.read(0, Rng(0, 0, 0, 0))
    assert "duration" not in sample
    assert_array_equal(heard(sample["audio"]), SOUNDS[1])


def test_a_filter_believes_a_manifest_and_opens_no_recording(top, tmp_path):
    rows = [{"audio_filepath": "0.flac", "duration": s, "text": str(s)} for s in (0.5, 2, 2.01)]
    manifest = sources.AudioManifest(write_lines(tmp_path / "m.jsonl", rows), root=top / "clips")
    with mock.patch("os.pread", side_effect=AssertionError):
        reader = indexed(sources.Filter(manifest, MIDDLE), tmp_path)
    assert list(reader.indexed_values("text")) == ["2"]


def test_a_field_called_duration_comes_first(top, tmp_path):
    rows = [{"path": name, "duration": 9 - 8 * (name == "0.flac")} for name in FILES]
    table = write_lines(tmp_path / "t.jsonl", rows)
    source = sources.Jsonl(table, PATH | {"duration": {}}, root=top / "clips")
    assert [each["audio"] for each in read_all(sources.Filter(source, MIDDLE))] == [FILES["0.flac"]]


def test_an_array_with_a_rate_has_a_duration(tmp_path):
    np.save(tmp_path / "audio.npy", np.zeros((2, 100), np.float32))
    source = sources.Arrays(tmp_path / "audio.npy", {"audio": {"sample_rate": 200}})
    assert len(read_all(sources.Filter(source, {"duration": 0.5}))) == 2


def test_a_path_has_no_duration(tmp_path):
    table = write(tmp_path / "t.jsonl", json.dumps({"audio": "0.flac"}))
    with pytest.raises(SpecError, match=r"where\.duration: .*declare dtype: file"):
        read_all(sources.Filter(sources.Jsonl(table), MIDDLE))


def test_an_unreadable_recording_fails_a_filter_unless_it_is_skipped_or_ruled_out(tmp_path):
    write(tmp_path / "good/1.flac", FILES["1.flac"])
    write(tmp_path / "poor/2.flac", b"")
    folder = sources.AudioFolder(tmp_path)
    with pytest.raises(DataError, match=r"1 sample.*poor/2\.flac: .*empty.*on_error: skip"):
        read_all(sources.Filter(folder, MIDDLE))
    assert len(read_all(sources.Filter(folder, MIDDLE), skips=True)) == 1
    assert len(read_all(sources.Filter(folder, MIDDLE | {"label": "good"}))) == 1


def test_only_a_filter_on_durations_asks_for_workers():
    folder = HOLDERS["audio_folder"]
    assert any_scan_spreads(sources.Concat([sources.Filter(folder, MIDDLE)]))
    assert not any_scan_spreads(sources.Filter(folder, {"label": 0}))


@pytest.mark.full
def test_the_workers_read_the_headers(top):
    source = sources.Filter(
        sources.AudioFolder(top / "clips", metadata=True, name_field="name"), MIDDLE
    )
    with feedline.local(Pipeline(source).batch(4), workers=1) as loader:
        assert [each["name"] for each in next(iter(loader)).unbatch(valid_only=True)] == ["1.flac"]
