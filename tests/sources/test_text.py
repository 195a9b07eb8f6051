"""The text source, vocabularies and text ops."""

import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import feedline
from feedline import DataError, Pipeline, SpecError, StateError, ops, sources
from feedline_service.sources.text import lines as text
from support.data import frozen, reference_data, write
from support.scans import read_all, reader_of

CORPUS = "b a é b\nz c a b\nZ\n"


@pytest.fixture
def corpus(tmp_path):
    return Pipeline(sources.Text(write(tmp_path / "corpus.txt", CORPUS))).map(ops.Split())


@given(
    content=st.text("aé \n\r\x0c", max_size=30),
    block=st.integers(1, 9),
    form=st.sampled_from(["utf-8", "utf-8-sig", "gzip"]),
)
def test_lines_and_their_numbers_are_pythons_own(tmp_path, monkeypatch, content, block, form):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    lines = {number: line for number, line in enumerate(re.split("\r\n|\r|\n", content), 1) if line}
    assume(lines)
    file = write(
        tmp_path / "t", gzip.compress(content.encode()) if form == "gzip" else content.encode(form)
    )
    assert [sample["text"] for sample in read_all(sources.Text(file))] == list(lines.values())
    reader = reader_of(sources.Text(file))
    assert [reader.name(n) for n in range(len(lines))] == [f"{file}, line {n}" for n in lines]
    blank = len(io.StringIO(content, newline=None).readlines()) - len(lines)
    assert reader.index.summary.about["left_out"] == (
        {"lines that are blank": blank} if blank else {}
    )


@pytest.mark.parametrize(("limit", "blank"), [(1, 1), (2, 3), (3, 3), (4, 4), (None, 5)])
def test_blank_lines_are_counted_up_to_the_limit(tmp_path, limit, blank):
    write(tmp_path / "1.txt", "\na\n\n")
    write(tmp_path / "2.txt", "\nb\nc\n\nd\n\n")
    about = reader_of(sources.Text(tmp_path, limit=limit)).index.summary.about
    assert about["left_out"] == {"lines that are blank": blank}
    assert about["left_out_examples"]["lines that are blank"][0] == f"{tmp_path}/1.txt, line 1"


def test_other_encodings_and_empty_files_are_named(tmp_path, client, host):
    with pytest.raises(DataError, match=r"wide\.txt is not UTF-8"):
        host(Pipeline(sources.Text(write(tmp_path / "wide.txt", "a\nb".encode("utf-16")))))
    with pytest.raises(SpecError, match="no samples"):
        host(Pipeline(sources.Text(write(tmp_path / "blank.txt", "\n\n"))))
    name = host(Pipeline(sources.Text(write(tmp_path / "old.txt", "a\n\né".encode("cp1252")))))
    with pytest.raises(DataError, match=r"old\.txt, line 3 .*not UTF-8"):
        list(client.loader(name))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "b a Z c z é"),
        ({"top_k": 3, "special_tokens": ["<s>", "<unk>"]}, "<s> <unk> b a Z"),
        (
            {"freq_range": [2, None], "special_tokens": ["<unk>"], "special_first": False},
            "b a <unk>",
        ),
        ({"freq_range": [None, 2], "top_k": 2, "special_tokens": "<unk>"}, "<unk> a Z"),
    ],
)
def test_a_vocabulary_is_counted_from_the_source(corpus, client, host, settings, expected):
    tokens, unknown = expected.split(), "<unk>" if settings else None
    name = host(
        corpus.map(ops.Lookup(ops.Vocabulary(**settings), unknown)).batch(3, collate="list")
    )
    assert client.describe(name)["vocabularies"] == {"text": tokens}
    (batch,) = client.loader(name)
    assert frozen(batch["text"]) == [
        frozen(
            np.int32([tokens.index(word if word in tokens else unknown) for word in line.split()])
        )
        for line in CORPUS.splitlines()
    ]


@pytest.mark.full
def test_a_vocabulary_may_be_counted_from_another_source(corpus, tmp_path):
    train = sources.Text(write(tmp_path / "train.txt", "q b b"))
    lookup = ops.Lookup(ops.Vocabulary(source=train, special_tokens=["?"]), "?")
    with feedline.local(corpus.map(lookup), workers=1) as loader:
        assert loader.describe()["vocabularies"]["text"] == ["?", "b", "q"]
        assert next(iter(loader))["text"].tolist() == [[1, 0, 0, 1]]


def test_a_vocabulary_file_is_part_of_the_fingerprint(corpus, tmp_path, client, host):
    file = write(tmp_path / "words.csv", "\ufeffb,1\r\n\r\na,2\r\n")
    pipeline = corpus.map(ops.Lookup(ops.Vocabulary(file=file, delimiter=",")))
    loader = client.loader(host(pipeline))
    assert loader.describe()["vocabularies"]["text"] == ["b", "a"]
    with pytest.raises(DataError, match=r"line 1 failed in lookup.*'é' is not in the vocabulary"):
        next(iter(loader))
    file.write_text("a,1\nb,2")
    with pytest.raises(StateError, match="other data"):
        client.loader(host(pipeline)).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("lookup", "says"),
    [
        (ops.Lookup(ops.Vocabulary(special_tokens=["a"])), "'a' would be in the vocabulary twice"),
        (ops.Lookup(unknown_token="<unk>"), "add the unknown_token"),
        (ops.Lookup(ops.Vocabulary(file="/etc/passwd")), "outside the data roots"),
    ],
)
def test_an_impossible_vocabulary_is_refused(corpus, host, lookup, says):
    with pytest.raises(SpecError, match=says):
        host(corpus.map(lookup))


def test_pad_end_pads_and_cuts():
    grid = np.arange(6).reshape(2, 3)
    assert feedline.apply([ops.PadEnd([3, 2], -1)], grid).tolist() == [[0, 1], [3, 4], [-1, -1]]
    assert feedline.apply([ops.PadEnd([None, 4])], grid).tolist() == [[0, 1, 2, 0], [3, 4, 5, 0]]
    assert feedline.apply([ops.Split(","), ops.PadEnd(3)], "a,b") == ["a", "b", ""]


@pytest.mark.full
def test_mindspores_vocabulary_example(client, host):
    golden = np.load(reference_data("goldens/mindspore_vocab.npz"))
    lookup = ops.Lookup(ops.Vocabulary(special_tokens=["<pad>", "<unk>"]), "<unk>")
    words = Pipeline(sources.Text(reference_data("goldens/words.txt")))
    name = host(words.map(lookup, ops.PadEnd([100], 0)).batch(6))
    (batch,) = client.loader(name)
    assert frozen(batch["text"]) == frozen(np.int32([4, 5, 3, 6, 7, 2])) == frozen(golden["ids"])
    assert client.describe(name)["vocabularies"]["text"] == golden["tokens"].tolist()
    folder = Pipeline(sources.Text(reference_data("upstream/mindspore/testTextFileDataset")))
    assert client.describe(host(folder))["samples"] == 5
