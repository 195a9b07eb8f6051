"""Correcting one reader moves only the pipelines that use it."""

import json

import pytest

from feedline import Pipeline, ops, sources
from feedline_service.indexing.building import scan_inputs
from feedline_service.sources.text.lines import TextReader
from support.data import write
from support.servers import Server

CORRECTED = """
from feedline_service.sources.text.lines import TextReader
TextReader.revision = 2
"""


@pytest.mark.full
def test_a_revision_moves_the_kernels_the_scan_and_the_cache_of_its_users_alone(tmp_path):
    def served(**settings):
        with Server(tmp_path / "specs", roots=[tmp_path], state=state, workers=1, **settings) as on:
            assert sum(len(batch["text"]) for batch in on.client.loader("nested")) > 0
            return {each["name"]: each for each in on.client.pipelines()}

    def count(pattern):
        return len(list(state.glob(pattern)))

    state, other = tmp_path / "state", sources.Jsonl("b.jsonl")
    nested = sources.Concat([other, sources.Filter(sources.Text("a.txt"), {"text": "one"})])
    for name, source in {"other": other, "nested": nested}.items():
        write(tmp_path / f"specs/{name}.json", json.dumps(Pipeline(source).cache().to_dict()))
    write(tmp_path / "a.txt", "one\ntwo\n")
    write(tmp_path / "b.jsonl", '{"text": "six"}\n')

    before, claims = served(), count("cache/*.samples")
    after = served(prelude=CORRECTED)
    assert after["other"] == before["other"]
    assert (before["nested"]["kernels"], after["nested"]["kernels"]) == ([], ["text revision 2"])
    parts = (each["nested"]["fingerprint"].split("-") for each in (before, after))
    assert [old == new for old, new in zip(*parts, strict=True)] == [True, True, False]
    assert count("scans/*") == 3
    assert count("cache/*.samples") == claims + 1


def test_a_vocabulary_is_counted_anew_when_its_sources_reader_is_revised(monkeypatch):
    lookup = ops.Lookup(ops.Vocabulary(source=sources.Text("a.txt")))
    spec = Pipeline(sources.Jsonl("b.jsonl")).map(lookup)._spec
    before = scan_inputs(spec)
    monkeypatch.setattr(TextReader, "revision", 2)
    assert scan_inputs(spec) == [*before, "text revision 2"]
