import gzip
import json
import lzma
import tracemalloc

import pytest

from feedline import DataError, Pipeline, SpecError
from feedline.sources import Jsonl
from feedline_service.sources.text import lines as text
from support.data import reference_data, write
from support.datasets import outcomes
from support.scans import reader_of

ROWS = [
    {"text": "é\u2028\n", "n": 1, "ids": [1, 2], "meta": {"score": 1}, "turns": [{"who": "a"}]},
    {"text": "", "n": 2, "ids": [], "meta": {"score": float("inf")}, "turns": []},
]
SAMPLES = [
    {"text": "é\u2028\n", "n": 1, "ids": [1, 2], "meta.score": 1, "turns.who": ["a"]},
    {"text": "", "n": 2, "ids": [], "meta.score": float("inf"), "turns.who": []},
]
CLEAN = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS).encode()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN),
        CLEAN.replace(b"\n", b" \r\n\r\n \t\r\n") + b"\n  ",
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\n\xef\xbb\xbf"),
    ],
)
def test_lines_as_they_are_saved(tmp_path, content):
    write(tmp_path / "part.json.gz", content)
    write(tmp_path / "dataset_info.json", '{\n"about": 1}')
    assert outcomes(Jsonl(tmp_path)) == SAMPLES
    fields = reader_of(Jsonl(tmp_path)).index.summary.fields
    assert [field.dtype for field in fields.values()] == [None, "int64", "int64", "float64", None]


@pytest.mark.full
def test_real_lines_read_as_json_reads_them():
    path = reference_data("formats/text/gsm8k_test_200.jsonl")
    assert outcomes(Jsonl(path)) == list(map(json.loads, path.read_bytes().splitlines()))


def test_fields_pick_and_type(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"a.b": "7", "shape": [[1], [2, 3]], "m": {"k": null}}')
    fields = {
        "n": {"key": "a.b", "dtype": "uint8"},
        "shape": {"dtype": "text"},
        "m": {"dtype": "text"},
    }
    assert outcomes(Jsonl(path, fields)) == [{"n": 7, "shape": "[[1], [2, 3]]", "m": '{"k": null}'}]
    assert outcomes(Jsonl(path)) == [{"a.b": "7"}]
    assert "value: shape, m.k;" in reader_of(Jsonl(path)).index.summary.about["warnings"][0]
    with pytest.raises(SpecError, match="no key 'shap'; did you mean 'shape'"):
        reader_of(Jsonl(path, {"shap": {"dtype": "int8"}}))
    with pytest.raises(SpecError, match="dtype: text to have it as JSON"):
        reader_of(Jsonl(path, ["shape"]))


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b'{"n": 1', "it is not valid JSON"),
        (b'{"n": 1, "t": "\\ud83d"}', "it is not valid JSON"),
        (b'{"n": 1, "t": "\xe9"}', "it is not UTF-8"),
        (b"7", "it is not a JSON object"),
        (b"{}", "it has no key 'n'"),
        (b'{"n": null}', "'n' is null"),
        (b'{"n": "n/a"}', "'n' is 'n/a', which is not a number"),
        (b'{"n": [1, 2]}', "the field 'n' is not as declared"),
        (b'{"n": 1e999}', "the field 'n' is not as declared"),
        pytest.param(b'{"n": ' + b"[" * 9999 + b"]" * 9999 + b"}", "it is not valid", id="deep"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, fault):
    path = write(tmp_path / "a.jsonl", b'{"n": 1}\n\n' + line + b'\n{"n": 2}')
    first, bad, last = outcomes(Jsonl(path, {"n": {"dtype": "int64"}}))
    assert (first, last) == ({"n": 1}, {"n": 2})
    assert bad.startswith(f"{path}, line 3: {fault}")


def test_a_bad_line_follows_on_error(tmp_path, client, host):
    pipeline = Pipeline(Jsonl(write(tmp_path / "a.jsonl", '{"n": 1}\n{"n": null}'))).batch(2)
    with pytest.raises(DataError, match=r"a\.jsonl, line 2.*'n' is null"):
        list(client.loader(host(pipeline)))
    (batch,) = client.loader(host(pipeline.on_error("skip")))
    assert (batch["n"].tolist(), len(batch.skipped)) == ([1], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ROWS), "line 1: it is a JSON list; each line must be one whole JSON object"),
        (json.dumps(ROWS[0], indent=1), "line 1: .*each line must be one whole JSON object"),
        (lzma.compress(CLEAN), "is compressed with xz"),
        (CLEAN.decode().encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        reader_of(Jsonl(write(tmp_path / "a.json", content)))


def test_indexing_memory_does_not_grow_with_the_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1 << 16)
    peaks = []
    for count in (20_000, 400_000):
        source = Jsonl(write(tmp_path / "a.jsonl", '{"text": "a few words"}\n' * count))
        tracemalloc.start()
        assert len(reader_of(source)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_backup_in_the_folder_repeats_no_line(tmp_path):
    for name in ("a.jsonl", "a.jsonl.bak", "a.jsonl.tmp"):
        write(tmp_path / name, CLEAN)
    assert outcomes(Jsonl(tmp_path)) == SAMPLES


def test_hashes_of_64_bits_are_not_rounded(tmp_path):
    rows = [{"hash": 2**64 - 1}, {"hash": 2**60 + 1}]
    assert outcomes(Jsonl(write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows))))) == rows
