"""Sources made of sources, read through real servers and workers."""

from collections import Counter
from contextlib import nullcontext
from itertools import islice, product

import numpy as np
import pytest

import feedline
from clusters import Cluster
from feedline import Pipeline, SpecError, StateError, ops, sources
from feedline.sources import Balanced, Concat, Filter, Mix, Split
from support import plugin
from support.composed import PARTS, numbered
from support.data import frozen, record, valid_ids, write, write_numbered
from support.servers import Server, wait_until


def values(batches, name="number"):
    return [each for batch in batches for each in batch[name][batch.valid].tolist()]


def samples_in(batches):
    return [frozen(sample) for batch in batches for sample in batch.unbatch(valid_only=True)]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return [numbered(folder, 0, 100), numbered(folder, 1000, 7)]


def test_a_mix_has_exact_quotas_and_its_passes_run_on(client, host, pair):
    loader = client.loader(host(Pipeline(Mix(pair, [0.7, 0.3], 40)).shuffle().batch(16)))
    assert len(loader) == 3
    epochs = [list(loader) for _ in range(7)]
    assert all(Counter(values(epoch, "origin")) == {0: 28, 1: 12} for epoch in epochs)
    batches = [batch for epoch in epochs for batch in epoch]
    numbers = values(batches)
    assert values(batches, "origin") == [number // 1000 for number in numbers]
    assert valid_ids(batches) == [number if number < 100 else number - 900 for number in numbers]
    large, small = ([n for n in numbers if n // 1000 == origin] for origin in range(2))
    assert sorted(large[:100]) == list(range(100))
    passes = [small[start : start + 7] for start in range(0, 84, 7)]
    assert all(sorted(each) == list(range(1000, 1007)) for each in passes)
    assert len(set(map(tuple, passes))) == 12


def test_a_mix_resumes_on_another_world_size_after_its_small_source_has_wrapped(client, host, pair):
    pipeline = Pipeline(Mix(pair, [0.7, 0.3], 61)).map(plugin.draw()).shuffle(5).batch(4)
    name = host(pipeline)
    whole = client.loader(name, batch_size=61)
    expected = samples_in(islice(whole.forever(), 4))
    ranks = [client.loader(name, rank=rank, world_size=3) for rank in range(3)]
    assert [len(list(rank)) for rank in ranks] == [6, 6, 6]
    for number, rank in enumerate(ranks):
        assert samples_in(islice(rank, 2)) == expected[61 + number : 61 + 24 : 3]
    state = ranks[2].state_dict()
    again = host(Pipeline.from_dict(pipeline.to_dict()))
    for number in range(2):
        resumed = client.loader(again, rank=number, world_size=2, batch_size=7)
        resumed.load_state_dict(state)
        assert samples_in(resumed) == expected[61 + 24 + number : 122 : 2]
        assert samples_in(resumed) == expected[122 + number : 183 : 2]


def test_each_copy_of_a_sample_draws_anew(client, host, pair):
    batches = list(client.loader(host(Pipeline(Mix(pair[1], 1, 70)).map(plugin.draw()).batch(32))))
    assert values(batches) == [*range(1000, 1007)] * 10
    assert len(set(map(tuple, values(batches, "draws")))) == 70


def test_a_state_is_refused_by_whatever_has_another_order(client, host, pair):
    made = [
        Mix(pair, [1, 1], 20),
        Mix(pair, [3, 1], 20),
        Mix(pair[::-1], [1, 1], 20),
        Mix([pair[0].model_copy(update={"limit": 50}), pair[1]], [1, 1], 20),
        Split(pair[0], "validation", 20),
        Split(pair[0], "validation", 20, seed=1),
        Filter(pair[0], {"number": {"below": 20}}),
    ]
    loaders = [client.loader(host(Pipeline(source))) for source in made]
    states = [loader.state_dict() for loader in loaders]
    for (saved, state), (loading, loader) in product(enumerate(states), enumerate(loaders)):
        with nullcontext() if saved == loading else pytest.raises(StateError, match="other data"):
            loader.load_state_dict(state)
    client.loader(host(Pipeline(Mix(pair, [0.5, 0.5], 20)))).load_state_dict(states[0])


def test_a_split_does_not_move_with_the_shuffle_seed(client, host, pair):
    names = [host(Pipeline(Split(pair[0], part)).shuffle().batch(50)) for part in PARTS[:2]]
    found = [[values(client.loader(name, seed=seed)) for name in names] for seed in range(3)]
    assert len({tuple(train) for train, _ in found}) == 3
    assert len({frozenset(held_out) for _, held_out in found}) == 1
    assert all(sorted(train + held_out) == list(range(100)) for train, held_out in found)


def test_images_are_balanced_and_bad_ones_are_named(client, host, tmp_path):
    for name, count in {"a": 12, "b": 3, "c": 1}.items():
        write_numbered(tmp_path / name, count, bad=[2] if name == "b" else [])
    pipeline = Pipeline(Balanced(sources.ImageFolder(tmp_path), samples=18)).map(ops.Decode())
    batches = list(client.loader(host(pipeline.on_error("skip").shuffle().batch(6))))
    assert Counter(values(batches, "label")) == {0: 6, 1: 4, 2: 6}
    skipped = [each.name for batch in batches for each in batch.skipped]
    assert skipped == [str(tmp_path / "b/002.png")] * 2


@pytest.mark.full
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_mix_is_grouped_and_keeps_its_quotas(client, host, tmp_path, shuffle):
    rng = np.random.default_rng(0)
    texts = [
        sources.Text(
            write(tmp_path / name, "\n".join(name * n for n in rng.integers(1, 200, count)))
        )
        for name, count in {"a": 3000, "b": 50}.items()
    ]
    pipeline = Pipeline(Mix(texts, [3, 1], 2500)).map(plugin.draw())
    grouped = pipeline.batch(16, group_by="length", group_size=16)
    plain, name = (host(each.to_dict() | {"shuffle": shuffle}) for each in (pipeline, grouped))
    batches = list(client.loader(name))
    lengths = [list(map(len, batch["text"])) for batch in batches]
    assert sum(max(each) * len(each) for each in lengths) < 1.2 * sum(map(sum, lengths))
    found, expected = samples_in(batches), samples_in(client.loader(plain, batch_size=500))
    assert sorted(map(repr, found)) == sorted(map(repr, expected))
    assert samples_in(client.loader(name, rank=1, world_size=3, batch_size=100)) == found[1::3]


@pytest.mark.full
def test_arrays_in_memory_and_users_code_can_be_members():
    def counting():
        return ({"number": number} for number in range(200, 204))

    members = [
        sources.Arrays({"number": np.arange(6, dtype=np.int32)}),
        sources.Dataset([{"number": number} for number in range(100, 110)]),
        sources.Generator(counting),
    ]
    source = Filter(Mix(members, [6, 10, 8], 24), {"number": {"none_of": range(100, 105)}})
    with feedline.local(Pipeline(source).shuffle().batch(5), workers=1) as loader:
        found = values(loader)
    assert sorted(found) == sorted([*range(6), *range(105, 110), *[*range(200, 204)] * 2])
    assert source._for_reading().source.sources[0].data is None


def test_a_server_takes_plugins_as_members_but_no_objects(client, host):
    source = Concat([plugin.Squares(3), plugin.Squares(2)], origin="part")
    batches = list(client.loader(host(Pipeline(source).batch(5))))
    assert (values(batches, "label"), values(batches, "part")) == ([0, 1, 4, 0, 1], [0, 0, 0, 1, 1])
    with pytest.raises(SpecError, match=r"source\.sources\[1\]\.data: .* a server takes only data"):
        host(Pipeline(Concat([source, sources.Arrays(np.zeros(3))])))


def test_a_members_plugin_version_is_part_of_the_data(monkeypatch, pair):
    source = Split(Concat([pair[0], plugin.Squares(3)]), "train")
    before = source._code_version()
    monkeypatch.setattr(type(source.source.sources[1]), "_code_version", lambda _: "2")
    assert source._code_version() != before


def test_the_description_has_each_members_part(client, host, pair):
    described = client.describe(host(Pipeline(Mix(pair, [3, 1], 40))))
    assert described["samples"] == 40
    assert described["sources"] == [
        {"type": "arrays", "samples": 100, "per_epoch": 30},
        {"type": "arrays", "samples": 7, "per_epoch": 10},
    ]


@pytest.mark.full
def test_nested_indexes_reach_dask_workers_and_outlive_a_restart(client, host, roots, photos):
    folder = sources.ImageFolder(photos)
    source = Mix(
        [Balanced(Split(folder, "train")), Filter(folder, {"label": "class1"})], [2, 1], 30
    )
    pipeline = Pipeline(source).map(ops.Decode(), ops.RandomResizedCrop(8)).shuffle().batch(8)
    expected = record(client.loader(host(pipeline)))
    with (
        Cluster() as cluster,
        Server(f"--dask={cluster.address}", roots=roots, workers=None) as server,
    ):
        cluster.add_worker(1)
        wait_until(lambda: server.client.info()["workers"] == 1)
        server.client.put("mix", pipeline)
        server.restart()
        assert record(server.client.loader("mix")) == expected
