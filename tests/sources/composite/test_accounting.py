"""What a source of sources drops is counted, beside what its members left out."""

import json

import pytest

from feedline.sources import Balanced, Concat, Filter, Jsonl, Mix, Packed, Split
from support.data import write
from support.scans import reader_of
from support.tokens import write_tokenizer

BLANK, UNREADABLE = "lines that are blank", "samples that cannot be read"
LINES = 40


@pytest.fixture
def rows(tmp_path):
    """Of every ten lines one is blank, one has no label and no text, and one has an empty text."""
    kinds = {0: "", 1: '{"other": 1}', 2: '{"label": 0, "text": ""}'}
    lines = (kinds.get(n % 10, json.dumps({"label": n % 2, "text": "a b"})) for n in range(LINES))
    return Jsonl(write(tmp_path / "rows.jsonl", "\n".join(lines) + "\n"), ["label", "text"])


@pytest.mark.parametrize(
    ("make", "met", "dropped"),
    [
        (
            lambda rows: Filter(rows, {"label": 1}),
            LINES,
            {UNREADABLE: 4, "samples that do not meet a filter": 16},
        ),
        (
            lambda rows: Split(rows, "train", test=6),
            LINES,
            {"samples that are in a split's other parts": 6},
        ),
        (lambda rows: Balanced(rows), LINES, {UNREADABLE: 4}),
        (lambda rows: Concat([rows, rows]), 2 * LINES, {}),
        (lambda rows: Mix([rows, Balanced(rows)], [1, 3], 100), 2 * LINES, {UNREADABLE: 4}),
    ],
)
def test_every_line_is_a_sample_or_is_counted(rows, make, met, dropped):
    reader = reader_of(make(rows), skips=True)
    left_out = reader.index.summary.about["left_out"]
    assert left_out == {BLANK: met // 10, **dropped}
    assert len(reader) + sum(left_out.values()) == met


def test_every_document_is_packed_or_is_counted(rows, tmp_path):
    packed = Packed(
        rows, tokenizer=str(write_tokenizer(tmp_path / "t.json")), length=4, eos_token=None
    )
    about = reader_of(packed, skips=True).index.summary.about
    empty, bad = "documents that have no tokens", "documents that cannot be read"
    assert about["left_out"] == {BLANK: 4, bad: 4, empty: 4}
    assert about["packed"]["documents"] + sum(about["left_out"].values()) == LINES
    assert about["left_out_examples"][empty][0] == f"{rows.path}, line 3"
