"""A `filter`'s conditions, against plain Python."""

import json
import operator

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from feedline import sources
from feedline.sources import Balanced, Concat, Filter
from support.composed import epoch_of, field_of
from support.data import write
from support.records import tfrecord
from support.scans import read_all
from support.tiers import examples

MEANINGS = {
    "one_of": lambda value, choices: value in choices,
    "none_of": lambda value, choices: value not in choices,
    "min": operator.ge,
    "max": operator.le,
    "above": operator.gt,
    "below": operator.lt,
}
SMALL = st.integers(0, 6)
CONDITIONS = st.one_of(
    st.tuples(st.sampled_from(["one_of", "none_of"]), st.lists(SMALL, max_size=4)),
    st.tuples(st.sampled_from(["min", "max", "above", "below"]), SMALL | st.floats(0, 6)),
)
LIMITS = st.none() | st.integers(1, 2000)


@st.composite
def nested(draw, depth=3):
    """A source, and the rows that it should hold."""
    limit, kind = draw(LIMITS), draw(st.sampled_from(["rows", "concat", "filter"])) if depth else ""
    if kind == "concat":
        members = draw(st.lists(nested(depth - 1), min_size=1, max_size=3))
        rows = [row for _, each in members for row in each]
        return Concat([source for source, _ in members], limit=limit), rows[:limit]
    if kind == "filter":
        source, rows = draw(nested(depth - 1))
        where = draw(
            st.dictionaries(st.sampled_from("ab"), st.lists(CONDITIONS, min_size=1), min_size=1)
        )
        where = {name: dict(pairs[:2]) for name, pairs in where.items()}
        rows = [
            row
            for row in rows
            if all(MEANINGS[key](row[n], given) for n in where for key, given in where[n].items())
        ]
        assume(rows)
        return Filter(source, where, limit=limit), rows[:limit]
    count = draw(st.sampled_from([1, 9, 40, 1100]))
    a, b = np.random.default_rng(draw(SMALL)).integers(0, 7, (2, count))
    rows = [{"a": int(one), "b": int(other)} for one, other in zip(a, b, strict=True)]
    return sources.Arrays({"a": a, "b": b}, limit=limit), rows[:limit]


@examples(40)
@given(nested())
def test_concats_filters_and_limits_nest(case):
    source, rows = case
    assert [{k: v.item() for k, v in sample.items()} for sample in read_all(source)] == rows


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"lang": "en"}, [0, 2]),
        ({"lang": {"none_of": ["en", "de"]}}, [3]),
        ({"text": {"contains": ["é", "zz"]}}, [1]),
        ({"text": {"min_length": 2, "max_length": 3}}, [1, 2]),
        ({"tags": {"contains": "x"}}, [0, 3]),
        ({"tags": {"max_length": 0}}, [2]),
        ({"safe": False}, [1]),
        ({"score": 0.1}, [0]),
        ({"score": {"min": 0.7}, "lang": {"en", "de"}}, [1, 2]),
    ],
)
def test_conditions_on_text_lists_and_floats(tmp_path, where, expected):
    names = ["number", "lang", "text", "tags", "safe", "score"]
    rows = [
        (0, "en", "a", ["x"], True, 0.1),
        (1, "de", "éé", ["xx"], False, 0.7),
        (2, "en", "abc", [], True, 0.9),
        (3, "fr", "abcd", ["y", "x"], True, 0.8),
    ]
    lines = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    fields = {name: name for name in names} | {"score": {"dtype": "float32"}}
    source = sources.Jsonl(write(tmp_path / "rows.jsonl", lines), fields=fields)
    assert field_of(Filter(source, where)) == expected


def test_a_records_single_label_is_one_value(tmp_path):
    records = b"".join(tfrecord({"label": ("int64", [label])}) for label in [0, 0, 0, 5])
    source = sources.TFRecord(write(tmp_path / "a.tfrecord", records))
    assert field_of(Filter(source, {"label": 5}), "label") == [[5]]
    assert sorted(epoch_of(Balanced(source), "label")) == [[0], [0], [5], [5]]
