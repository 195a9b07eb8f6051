"""Sources made of sources, read through real servers and workers."""

from collections import Counter

import pytest

from feedline import Pipeline
from feedline.sources import Mix
from support.composed import numbered
from support.data import frozen, valid_ids


def values(batches, name="number"):
    return [each for batch in batches for each in batch[name][batch.valid].tolist()]


def samples_in(batches):
    return [frozen(sample) for batch in batches for sample in batch.unbatch(valid_only=True)]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return [numbered(folder, 0, 100), numbered(folder, 1000, 7)]


def test_a_mix_has_exact_shares_and_its_passes_run_on(client, host, pair):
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
