"""NeMo's manifests, and what holds for a manifest of any kind."""

import gzip
import json
import os
import shutil
import time
import tracemalloc
from dataclasses import replace
from unittest import mock

import pytest
from numpy.testing import assert_array_equal

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from feedline.sources import AudioManifest
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.sources.audio.durations import LONGEST, STATED
from feedline_service.sources.reader import reopened
from feedline_service.storage.compression import zstd
from support.audio_sources import RATE, cut, encoded, heard, noise, write_kaldi, write_lines
from support.data import write
from support.scans import indexed, read_all, reader_of
from support.small_s3 import small_s3

A, LONG = noise(3), noise(200, seed=1)
ROWS = [
    {"audio_filepath": "a.wav", "duration": 3, "text": "all", "lang": "en", "meta": {"age": 30}},
    {"audio_filepath": "a.wav", "offset": 1.5, "duration": 0.5, "text": "né", "lang": "fr"},
]
KINDS = {"nemo": "nemo.jsonl", "lhotse": "cuts.jsonl", "kaldi": "kaldi"}


@pytest.fixture
def top(tmp_path):
    write(tmp_path / "data/a.wav", encoded(A))
    write_lines(tmp_path / "data/m.jsonl", ROWS)
    return tmp_path / "data"


@pytest.fixture(scope="module")
def alike(tmp_path_factory):
    """Each of `KINDS` lists the same two seconds of a long recording."""
    top, times = tmp_path_factory.mktemp("alike"), {"one": 7, "two": 150}
    write(top / "long.wav", encoded(LONG))
    row = {"audio_filepath": "long.wav", "duration": 1}
    write_lines(top / "nemo.jsonl", [row | {"offset": at, "text": t} for t, at in times.items()])
    write_lines(
        top / "cuts.jsonl", [cut("long.wav", at, 1, [(0, 1, t)]) for t, at in times.items()]
    )
    segments = "u1 r 7 8\nu2 r 150 151\n"
    write_kaldi(top / "kaldi", "r ../long.wav\n", segments=segments, text="u1 one\nu2 two\n")
    return top


def read(reader, number):
    return reader.read(number, Rng(0, 0, number, 0))


def test_a_line_is_a_stretch_of_its_file(top):
    whole, part = read_all(AudioManifest(top / "m.jsonl"))
    assert list(whole) == ["audio", "text"]
    assert (whole["text"], part["text"]) == ("all", "né")
    assert_array_equal(heard(whole["audio"]), A)
    assert_array_equal(heard(part["audio"]), A[:, 12000:16000])


def test_times_are_rounded_down_and_may_be_left_out(top):
    times = [{"offset": "0.00049", "duration": 0.00099}, {"offset": 2}, {"duration": 0}]
    write_lines(top / "m.jsonl", [{"audio_filepath": "a.wav"} | each for each in times])
    samples = read_all(AudioManifest(top / "m.jsonl"))
    assert [list(each) for each in samples] == [["audio"]] * 3
    for sample, expected in zip(samples, [A[:, 3:10], A[:, 16000:], A], strict=True):
        assert_array_equal(heard(sample["audio"]), expected)
    reader = reader_of(AudioManifest(top / "m.jsonl"))
    assert reader.indexed_measures(STATED) is reader.indexed_measures(LONGEST) is None


def test_the_index_knows_the_durations(top):
    reader = reader_of(AudioManifest(top / "m.jsonl"))
    assert reader.indexed_measures(STATED).tolist() == [3, 0.5]
    assert reader.indexed_measures(LONGEST).tolist() == [3.01, 0.5]
    assert reader.indexed_measures("length") is None


def test_files_may_be_compressed_arrays_or_several(top):
    plain = (top / "m.jsonl").read_bytes()
    write(top / "all/1.json", b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n \r\n"))
    write(top / "all/2.jsonl.gz", gzip.compress(plain))
    write(top / "all/3.jsonl.zst", zstd.compress(plain))
    write(top / "all/4.json", json.dumps(ROWS, indent=2))
    for path in (top / "all", top / "all/*.json*"):
        assert [s["text"] for s in read_all(AudioManifest(path, root=top))] == ["all", "né"] * 4
    assert len(reader_of(AudioManifest(top / "all", root=top, limit=3))) == 3


def test_fields_pick_and_type_other_keys(top):
    fields = {"label": {"key": "lang", "dtype": "class"}, "duration": {}, "age": "meta.age"}
    reader = reader_of(AudioManifest(top / "m.jsonl", fields))
    assert reader.index.summary.about["classes"] == {"en": 0, "fr": 1}
    assert read(reader, 0) | {"audio": 0} == {"audio": 0, "label": 0, "duration": 3, "age": 30}
    assert list(reader.indexed_values("duration")) == [3, 0.5]
    with pytest.raises(BadSampleError, match=r"no key 'meta\.age'"):
        read(reader, 1)
    assert list(read_all(AudioManifest(top / "m.jsonl", ["audio"]))[0]) == ["audio"]
    with pytest.raises(SpecError, match=r"no key 'langs'.*'lang'"):
        reader_of(AudioManifest(top / "m.jsonl", ["langs"]))
    with pytest.raises(SpecError, match="always the utterance"):
        AudioManifest(top / "m.jsonl", {"audio": "audio_filepath"})


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"audio_filepath": "a.wav", "text": "cut', "not valid JSON"),
        ('{"audio_file": "a.wav", "text": ""}', "no key 'audio_filepath'"),
        ('{"audio_filepath": "a.wav", "duration": -1, "text": ""}', ">= 0.0 - at `duration`"),
        ('{"audio_filepath": "a.wav", "offset": NaN, "text": ""}', "at `offset`"),
        ('{"audio_filepath": "a.wav", "duration": "1,5", "text": ""}', "at `duration`"),
        ('{"audio_filepath": "a.wav", "Offset": 1, "text": ""}', "write 'offset'"),
        ('{"audio_filepath": "a.wav", "duration": 1}', "no key 'text'"),
        ('{"audio_filepath": "b.wav", "text": ""}', r"data/b\.wav was no file .* unless root"),
    ],
)
def test_a_bad_line_is_a_bad_sample_with_a_warning(top, line, reason):
    write(top / "m.jsonl", f"{json.dumps(ROWS[0])}\n\n{line}\n")
    reader = reader_of(AudioManifest(top / "m.jsonl"))
    (warning,) = reader.index.summary.about["warnings"]
    assert "m.jsonl, line 3" in warning
    assert "m.jsonl, line 3" in reader.name(1)
    assert read(reader, 0)["text"] == "all"
    with pytest.raises(BadSampleError, match=reason):
        read(reader, 1)


def test_what_is_no_manifest_is_told_so(top):
    with pytest.raises(DataError, match=r"t\.csv, line 1: .*reads NeMo's JSON Lines, Lhotse's"):
        reader_of(AudioManifest(write(top / "t.csv", "path,text\na.wav,all\n")))


def test_files_are_looked_for_in_one_place_within_the_roots(top):
    manifest = write_lines(top / "lists/m.jsonl", ROWS)
    with pytest.raises(SpecError, match=r"looked for .*lists/a\.wav.*unless root names"):
        reader_of(AudioManifest(manifest))
    assert len(read_all(AudioManifest(manifest, root=top))) == 2
    write_lines(manifest, [{"audio_filepath": "../a.wav"}])
    with pytest.raises(SpecError, match=r"line 1: .*outside the data roots"):
        reader_of(AudioManifest(manifest), roots=[top / "lists"])


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("nemo", ["long.wav, from 7 s", "long.wav, from 150 s"]),
        ("lhotse", ["cut-7", "cut-150"]),
        ("kaldi", ["u1", "u2"]),
    ],
)
def test_names_and_content_do_not_depend_on_the_mount(alike, tmp_path, kind, names):
    tops = alike, shutil.copytree(alike, tmp_path / "copy")
    here, there = (reader_of(AudioManifest(top / KINDS[kind], name_field="name")) for top in tops)
    assert list(here.indexed_values("name")) == list(there.indexed_values("name")) == names
    assert here.index.summary.content == there.index.summary.content


def test_whatever_decides_a_sample_is_in_the_content(top):
    changes = [{}, {"text": "other"}, {"offset": 1}, {"duration": 1}, {"audio_filepath": "b.wav"}]
    write(top / "b.wav", encoded(A))
    contents = {
        reader_of(AudioManifest(write_lines(top / "m.jsonl", [ROWS[1] | c]))).index.summary.content
        for c in changes
    }
    assert len(contents) == len(changes)


def test_the_stamp_follows_the_recording(top):
    def stamp():
        while (found := reader.stamp(1)) is None:  # Until the file's clock has moved on.
            time.sleep(0.01)
        return found

    reader = reader_of(AudioManifest(top / "m.jsonl"))
    before = stamp()
    assert stamp() == before
    write(top / "a.wav", encoded(-A))
    assert stamp() != before


def unread(source, root, folder):
    plain = indexed(source, folder, roots=[root])
    return reopened(plain, replace(plain.site, unread=frozenset({"audio"})))


@pytest.mark.parametrize("kind", KINDS)
def test_a_segment_costs_only_the_bytes_near_it(alike, tmp_path, kind):
    reader = unread(AudioManifest(KINDS[kind]), alike, tmp_path)
    with mock.patch("os.pread", wraps=os.pread) as pread:
        assert_array_equal(heard(read(reader, 1)["audio"]), LONG[:, 150 * RATE : 151 * RATE])
    assert 2 * RATE <= sum(call.args[1] for call in pread.call_args_list) < LONG.size * 2 / 10


def test_a_segment_of_an_object_is_fetched_by_its_range(alike, tmp_path_factory):
    class Watched(bytes):
        def __getitem__(self, span):
            sent.append(len(part := super().__getitem__(span)))
            return part

    sent, files = [], filter(os.path.isfile, alike.rglob("*"))
    with small_s3({str(f.relative_to(alike)): Watched(f.read_bytes()) for f in files}):
        for path in KINDS.values():
            reader = unread(AudioManifest(path), "s3://speech", tmp_path_factory.mktemp("index"))
            sent.clear()
            sample = read(reader, 1)
            assert_array_equal(heard(sample["audio"]), LONG[:, 150 * RATE : 151 * RATE])
            assert (sample["text"], reader.is_remote) == ("two", True)
            assert 2 * RATE <= sum(sent) < LONG.size * 2 / 10


def test_manifests_join_and_split_as_other_sources_do(alike):
    every = [AudioManifest(alike / path) for path in KINDS.values()]
    ones = sources.Filter(sources.Concat(every), {"text": "one", "duration": 1})
    assert [sample["audio"].start for sample in read_all(ones)] == [7] * 3
    assert reader_of(sources.Mix(every, [1, 1, 2], 8)).indexed_measures(STATED).tolist() == [1] * 6
    halves = [sources.Split(every[2], p, 1, together="text") for p in ("train", "validation")]
    assert sorted(read_all(half)[0]["text"] for half in halves) == ["one", "two"]


def test_whole_files_join_segments(top):
    both = sources.Concat(
        [sources.AudioFolder(top), AudioManifest(top / "m.jsonl")], fields="audio"
    )
    samples = read_all(sources.Filter(both, {"duration": {"min": 1}}))
    assert [sample["audio"].seconds for sample in samples] == [float("inf"), 3]
    assert_array_equal(heard(samples[0]["audio"]), A)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:1 utterance")
def test_a_pipeline_caches_segments_and_skips_bad_lines(top):
    write_lines(top / "m.jsonl", [ROWS[0], {"text": "no file"}, ROWS[1]])
    spec = Pipeline(AudioManifest(top / "m.jsonl")).map(ops.DecodeAudio()).cache()
    spec = spec.batch(3, collate="list").on_error("skip")
    with feedline.local(spec, workers=1) as loader:
        for _ in range(2):
            (batch,) = loader
            whole, part = batch.unbatch(valid_only=True)
            assert_array_equal(whole["audio"], A[0])
            assert_array_equal(part["audio"], A[0, 12000:16000])


@pytest.mark.full
@pytest.mark.parametrize("kind", ["nemo", "kaldi"])
def test_memory_does_not_grow_with_the_manifest(top, kind):
    def peak(count):
        if kind == "nemo":
            path = write_lines(top / "m.jsonl", [ROWS[0] | {"text": "a" * 1000}] * count)
        else:
            lines = "".join(f"{number:01000} a.wav\n" for number in range(count))
            path = write_kaldi(top, lines, text=lines)
        tracemalloc.start()
        try:
            assert len(reader_of(AudioManifest(path))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Small buffers, so that a short manifest fills them.
    with (
        mock.patch("feedline_service.sources.text.lines._BLOCK_BYTES", 1 << 14),
        mock.patch("feedline_service.storage.checksums._CHUNK_BYTES", 1 << 14),
    ):
        assert peak(4200) - peak(2100) < 2100 * 1000 / 2
