"""Counting the lines that fit a mould must tell a survey just what parsing each of them does."""

import json
import random

import pytest

from feedline import SpecError
from feedline.sources import Jsonl
from feedline_service.sources.columnar import json_moulds, jsonl
from feedline_service.sources.columnar.json_survey import Values, keys_in
from feedline_service.sources.text import lines as text
from support.data import write
from support.scans import reader_of

EDGES = [2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, 2**63, 2**64, 1e300, float("nan")]
LEAVES = [None, True, "", "é", 0, 7, 2.0, 0.5] * 2 + EDGES
KEYS = ["a", "b", "c", "a.b", 'q"', "é"]
FAULTS = [b"7", b"[{}]", b"{} {}", b'{"a":', b'{"a": "\xe9"}', b'{"a": "\\ud83d"}']


def made(rng, depth):
    if depth and (form := rng.random()) < 0.6:
        if form < 0.3:
            return [made(rng, depth - 1)] * rng.randrange(3)
        return {key: made(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(3))}
    return rng.choice(LEAVES)


def varied(rng, value):
    if rng.random() < 0.07:
        return made(rng, 1)
    if isinstance(value, list) and value:
        return [varied(rng, value[0]) for _ in range(rng.choice([len(value)] * 4 + [0, 1, 3]))]
    if isinstance(value, dict):
        return {key: varied(rng, value[key]) for key in rng.sample(list(value), len(value))}
    return rng.choice(LEAVES) if rng.random() < 0.2 else value


def corpus(seed):
    rng = random.Random(seed)
    model = {key: made(rng, 3) for key in rng.sample(KEYS, rng.randint(1, 2))}
    lines = [json.dumps(varied(rng, model)).encode() for _ in range(30)]
    return [rng.choice(FAULTS) if rng.random() < 0.05 else line for line in lines]


def one_by_one(lines):
    for line in lines:
        try:
            document = json.loads(line)
            json.dumps(document, ensure_ascii=False).encode()
        except ValueError:
            continue
        if isinstance(document, dict):
            yield document, 1


def surveyed(counted):
    keys = dict.fromkeys(key for each, _ in counted for key in keys_in(each, members=None))
    facts = [sum(times for _, times in counted)]
    for key in keys:
        values = Values(key, "nulls")
        for document, times in counted:
            values.add(document, times)
        flags = values.is_present, values.has_nulls, values.has_fractions, values.has_long_integers
        facts.append((key, values.field, values.count, flags))
    return facts


def test_moulds_change_nothing_in_a_survey():
    for seed in range(200):
        lines = corpus(seed)
        counted = list(json_moulds.counted_objects(lines))
        assert surveyed(counted) == surveyed(list(one_by_one(lines))), seed


@pytest.mark.parametrize("seed", range(8))
def test_moulds_change_nothing_in_an_index(tmp_path, monkeypatch, seed):
    def summary():
        try:
            found = reader_of(source).index.summary
        except SpecError as error:
            return str(error)
        return found.fields, found.about, found.content

    monkeypatch.setattr(jsonl, "_LINES_SURVEYED", 5)
    source = Jsonl(write(tmp_path / "a.jsonl", b"\r\n".join(corpus(seed))), limit=25)
    with monkeypatch.context() as patch:
        patch.setattr(jsonl, "counted_objects", one_by_one)
        plain = summary()
    monkeypatch.setattr(text, "_BLOCK_BYTES", 200)
    assert summary() == plain


def test_lines_that_are_alike_are_only_counted():
    rows = [
        {"id": n, "score": n + 0.5, "ids": [n] * n, "turns": [{"who": "a" * n}] * n}
        for n in range(1, 50)
    ]
    counted = json_moulds.counted_objects(json.dumps(row).encode() for row in rows)
    assert list(counted) == [(rows[0], 1), (rows[0], 48)]
