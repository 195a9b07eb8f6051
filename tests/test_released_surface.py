"""What users wrote against a release goes on working: names, parameters, flags and routes.

Each record in released/ was made by running support/surface.py on the release that it is named for,
and is never remade.
"""

import json
from pathlib import Path

import pytest

import feedline
from feedline import Client, ops
from support.surface import KEYWORD, POSITIONAL, breaks, python_surface, surface

RECORDS = sorted(Path(__file__).parent.glob("released/*-surface.json"))


@pytest.fixture(scope="module")
def current(server):
    return surface(server)


@pytest.fixture
def released():
    return json.loads(RECORDS[0].read_text())


@pytest.mark.parametrize("record", RECORDS, ids=lambda file: file.name)
def test_all_that_was_released_can_still_be_written(record, current):
    assert breaks(json.loads(record.read_text()), current) == []


@pytest.mark.parametrize(
    "name",
    [
        "feedline.local",
        "feedline.Loader.state_dict",
        "feedline.Batch.ids",
        "feedline.sources.Mix",
        "document op.decode",
        "command feedline serve",
        "route GET /v1/pipelines/{name}/stream",
    ],
)
def test_a_lost_name_is_found(released, name):
    without = {each: facts for each, facts in released.items() if each != name}
    assert breaks(released, without) == [f"{name} is gone"]


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("feedline.Client.loader", "rank"),
        ("feedline.ops.Resize", "field"),
        ("document BatchSpec", "group_by"),
        ("command feedline serve", "--state-dir"),
        ("route GET /v1/pipelines/{name}/stream", "finish"),
    ],
)
def test_a_lost_keyword_flag_or_query_parameter_is_found(released, name, lost):
    kept = [each for each in released[name]["parameters"] if each["name"] != lost]
    changed = released | {name: released[name] | {"parameters": kept}}
    assert breaks(released, changed) == [f"{name}: {lost} is gone"]


def test_a_lost_name_a_reordered_parameter_and_a_changed_default_are_found_in_code(monkeypatch):
    def put(self, pipeline, name, *, replace=True, on_progress=None): ...

    before = python_surface()
    monkeypatch.setattr(feedline, "__all__", [name for name in feedline.__all__ if name != "apply"])
    monkeypatch.setattr(Client, "put", put)
    monkeypatch.setattr(ops.RandomHorizontalFlip.model_fields["p"], "default", 0.25)
    assert {
        "feedline.apply is gone",
        "feedline.Client.put: name moved from place 0 to 1",
        "feedline.Client.put: pipeline moved from place 1 to 0",
        "feedline.Client.put: the default of replace was false, and is true",
        "feedline.ops.RandomHorizontalFlip: the default of p was 0.5, and is 0.25",
    } <= set(breaks(before, python_surface()))


def test_another_name_in_documents_and_a_lost_base_are_found(released):
    changed = released | {
        "feedline.ops.Cast": released["feedline.ops.Cast"] | {"document_name": "convert"},
        "feedline.SpecError": {"bases": ["FeedlineError", "Exception", "BaseException"]},
    }
    assert breaks(released, changed) == [
        "feedline.SpecError is no longer a ValueError",
        "feedline.ops.Cast is no longer cast in documents",
    ]


A = {"name": "a", "kind": POSITIONAL}
B = {"name": "b", "kind": POSITIONAL, "default": 0}
NEW = {"name": "new", "kind": POSITIONAL, "default": 0}


@pytest.mark.parametrize(
    ("parameters", "faults"),
    [
        ([A, B, NEW], []),
        ([A, B, NEW | {"kind": KEYWORD}], []),
        ([A | {"default": 1}, B], []),
        ([A, NEW, B], ["b moved from place 1 to 2"]),
        ([A, B, {"name": "new", "kind": KEYWORD}], ["new is new, and has no default"]),
        ([A, B | {"kind": KEYWORD}], ["b was positional_or_keyword, and is keyword_only"]),
        ([A, B | {"default": False}], ["the default of b was 0, and is false"]),
        ([A, {"name": "b", "kind": POSITIONAL}], ["the default of b was 0, and is gone"]),
    ],
)
def test_a_signature_may_only_grow_at_its_end_and_with_defaults(parameters, faults):
    found = breaks({"f": {"parameters": [A, B]}}, {"f": {"parameters": parameters}})
    assert found == [f"f: {fault}" for fault in faults]
