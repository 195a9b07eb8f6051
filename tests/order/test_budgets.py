"""Batches of as many samples as fit in `max_tokens`."""

import json
import random
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import Pipeline, SpecError, StateError, UsageError, ops, sources
from feedline_service.order.budgeting import Budgeting
from support.chat import (
    by_hand,
    conversations,
    talk,
    write_conversations,
    write_model,
    write_records,
)
from support.data import reference_data, valid_ids
from support.tiers import examples, hub_model

BUDGET = {"max_tokens": 1500, "collate": "pad", "group_by": "length"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def chats(model):
    source = sources.Jsonl(
        write_conversations(model / "c.jsonl", talks := conversations(203, longest=9))
    )
    return Pipeline(source).map(ops.Chat(model)).shuffle(), [
        by_hand(model, each)[0] for each in talks
    ]


@examples(150)
@given(
    st.lists(st.integers(0, 9) | st.integers(1, 300), min_size=1, max_size=400),
    st.integers(300, 3000),
)
def test_batches_fit_and_are_as_full_as_little_padding_allows(lengths, budget):
    values, counts = np.unique(lengths := sorted(lengths), return_counts=True)
    cuts = Budgeting(np.append(0, counts.cumsum()), values, budget, 10**6, False).cuts.tolist()
    fullest = [len(lengths)]
    while fullest[0]:
        fullest.insert(0, max(0, fullest[0] - budget // max(1, lengths[fullest[0] - 1])))

    def padded(cuts):
        return [(end - start) * lengths[end - 1] for start, end in pairwise(cuts)]

    assert cuts == sorted({*cuts, *fullest})
    assert max(padded(cuts)) <= budget
    assert sum(padded(cuts)) - sum(lengths) <= 0.1 * sum(padded(cuts))
    assert cuts == fullest or sum(lengths) <= 0.9 * sum(padded(fullest))


@pytest.mark.parametrize("world_size", [1, 4])
def test_each_sample_comes_once_and_ranks_take_equal_steps(client, host, chats, world_size):
    pipeline, documents = chats
    name, epochs = host(pipeline.batch(**BUDGET)), []
    ranks = [client.loader(name, rank=rank, world_size=world_size) for rank in range(world_size)]
    for _ in range(2):
        shares = [list(rank) for rank in ranks]
        assert {*map(len, shares), *map(len, ranks)} == {
            -(-ranks[0].describe()["batches"] // world_size)
        }
        assert [batch.step for batch in shares[0]] == list(range(len(ranks[0])))
        epochs.append(batches := [batch for share in shares for batch in share])
        assert sorted(valid_ids(batches)) == list(range(203))
        for batch in batches:
            assert batch["input_ids"].size <= 1500
            assert [s["input_ids"].tolist() for s in batch.unbatch()] == [
                documents[n] for n in batch.ids
            ]
        slots = sum(batch["input_ids"][batch.valid].size for batch in batches)
        assert (
            sum(map(len, documents))
            > 0.9 * slots
            > 0.9 * 0.85 * 1500 * ranks[0].describe()["batches"]
        )
    first, second = ([frozenset(batch.ids.tolist()) for batch in epoch] for epoch in epochs)
    assert set(first) != set(second)
    assert list(map(len, first)) != list(map(len, second))


def test_a_state_loads_on_another_world_size_and_not_under_another_budget(client, host, chats):
    name, seen = host(pipeline := chats[0].batch(**BUDGET)), []
    for rank in range(3):
        seen += valid_ids(islice(loader := client.loader(name, rank=rank, world_size=3), 2))
    for rank in range(2):
        with feedline.local(pipeline, workers=0, rank=rank, world_size=2) as resumed:
            resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
            seen += valid_ids(resumed)
    assert sorted(seen) == list(range(203))
    loader.load_state_dict(resumed.state_dict())
    assert (loader.epoch, len(list(loader))) == (1, len(loader))
    other = client.loader(host(chats[0].batch(**BUDGET | {"max_tokens": 900})))
    with pytest.raises(StateError, match=r"grouped otherwise \(max_tokens"):
        other.load_state_dict(loader.state_dict(), allow_transform_change=True)


@pytest.mark.full
def test_size_multiples_and_last_drop_are_heeded(client, host, chats):
    name = host(chats[0].batch(12, **BUDGET, pad_to_multiple=64, last="drop"))
    batches = list(loader := client.loader(name, rank=4, world_size=5))
    assert len(batches) == loader.describe()["batches"] // 5
    shapes = [batch["labels"].shape for batch in client.loader(name)]
    assert max(rows for rows, _ in shapes) == 12
    assert all(width % 64 == 0 and rows * width <= 1500 for rows, width in shapes)


@pytest.mark.full
def test_bad_samples_are_skipped_among_good_ones(client, host, model, tmp_path):
    talks = [
        talk("q") if n % 3 == 0 else each for n, each in enumerate(conversations(300, longest=9))
    ]
    pipeline = Pipeline(sources.Jsonl(write_conversations(tmp_path / "c.jsonl", talks)))
    batches = list(
        client.loader(host(pipeline.map(ops.Chat(model)).on_error("skip").batch(**BUDGET)))
    )
    assert sorted(valid_ids(batches)) == [n for n in range(300) if n % 3]
    assert max(len(batch.skipped) for batch in batches) < 25


def test_fillers_do_not_overrun_the_budget(tmp_path):
    def refuse_short(ids):
        return ids if len(ids) > 5 else 1 / 0

    records = [{"ids": [1] * (5 if n < 40 else 300)} for n in range(140)]
    pipeline = Pipeline(sources.Jsonl(write_records(tmp_path / "ids.jsonl", records)))
    pipeline = pipeline.map(refuse_short).on_error("skip").shuffle()
    with feedline.local(
        pipeline.batch(**BUDGET | {"max_tokens": 300}, last="drop"), workers=0
    ) as loader:
        assert max(batch["ids"].size for batch in loader) == 300


@pytest.mark.full
def test_both_sides_of_a_pair_fit(client, host, model, tmp_path):
    pairs = [{"prompt": "q", "chosen": "a" * n, "rejected": "b" * (90 - n)} for n in range(1, 90)]
    pipeline = Pipeline(sources.Jsonl(write_records(tmp_path / "p.jsonl", pairs))).map(
        ops.Chat(model)
    )
    batches = list(client.loader(host(pipeline.batch(**BUDGET))))
    assert max(values.size for batch in batches for values in batch.values()) in range(1400, 1501)


@pytest.mark.parametrize("field", ["first", "second"])
@pytest.mark.full
def test_group_field_names_what_is_measured_after_the_ops(client, host, model, tmp_path, field):
    rng = random.Random(0)
    # "the" is one token here and "xyz" is four, so letters would mislead.
    rows = [
        {key: rng.choice([" the", " xyz"]) * 9 for key in ("first", "second")} for _ in range(64)
    ]
    pipeline = Pipeline(sources.Jsonl(write_records(tmp_path / "t.jsonl", rows)))
    pipeline = pipeline.map(ops.Tokenize(model, field="first"), ops.Tokenize(model, field="second"))
    grouped = pipeline.batch(64, collate="list", group_by="length", group_field=field)
    (batch,) = client.loader(host(grouped))
    lengths = list(map(len, batch[field]))
    assert lengths == sorted(lengths) != sorted(lengths, reverse=True)


@pytest.mark.full
def test_what_cannot_be_budgeted_is_refused_by_name(client, server, host, chats, model):
    pipeline, source = chats[0], chats[0]._spec.source
    text = Pipeline(sources.Text(source.path))
    for refused, complaint in [
        (pipeline.batch(**BUDGET | {"max_tokens": 99}), r"max_tokens: .*line \d+ takes \d+ tokens"),
        (pipeline.batch(**BUDGET, group_field="label"), "group_field: .*did you mean 'labels'"),
        (Pipeline(sources.Mix(source, 1, 9)).map(ops.Chat(model)).batch(**BUDGET), "use concat"),
        (text.batch(**BUDGET), "tokenize the text first"),
        (
            text.map(ops.RandomApply([]), ops.RandomChoice([ops.Tokenize(model)])).batch(**BUDGET),
            "may draw",
        ),
    ]:
        with pytest.raises(SpecError, match=complaint):
            host(refused)
    for settings in ({"group_by": None}, {"collate": "stack"}, {"last": "pad"}):
        with pytest.raises(SpecError, match="max_tokens"):
            pipeline.batch(**BUDGET | settings)
    name = host(pipeline.batch(**BUDGET))
    for option in ({"batch_size": 4}, {"sampler": [1]}):
        with pytest.raises(UsageError, match="max_tokens makes its batches"):
            client.loader(name, **option)
    assert "would miscount" in server.get(f"/v1/pipelines/{name}/stream").json()["detail"]
    shown = server.get(f"/v1/pipelines/{name}/preview.json", step=2).json()["samples"]
    assert [each["id"] for each in shown] == list(client.loader(name))[2].ids.tolist()
    traced = server.get(f"/v1/pipelines/{name}/trace", position=shown[1]["position"]).json()
    assert traced["id"] == shown[1]["id"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["alpaca_en.json", "alpaca_zh.json"])
def test_real_conversations_are_padded_by_less_than_a_tenth(name):
    chat = ops.Chat(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), mask_field="mask")
    pipeline = Pipeline(sources.Jsonl(reference_data(f"media/chat/{name}"))).map(chat).shuffle()
    with feedline.local(pipeline.batch(**BUDGET | {"max_tokens": 16384}), workers=0) as loader:
        assert np.concatenate([batch["mask"].ravel() for batch in loader]).mean() > 0.9
