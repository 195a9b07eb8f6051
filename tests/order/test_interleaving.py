"""The order of weighted sources, held to its promises by plain counting."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import SpecError
from feedline._wire.turns import hashed
from feedline_service.order.interleaving import Interleaving
from feedline_service.order.permutation import permute_each
from feedline_service.order.quotas import Quotas, apportion
from support.tiers import examples

POOLS = st.lists(
    st.tuples(st.integers(1, 40) | st.integers(1, 3000), st.integers(0, 50) | st.integers(0, 3000)),
    min_size=1,
    max_size=5,
).filter(lambda pools: any(count for _, count in pools))
SEEDS = st.integers(0, 2**63 - 1)


def order_of(pools, shuffle=True):
    sizes, counts = map(np.array, zip(*pools, strict=True))
    return Interleaving(Quotas(sizes, counts), shuffle)


def epoch_of(pools, seed, epoch, shuffle=True):
    positions = np.arange(sum(count for _, count in pools))
    return [each.tolist() for each in order_of(pools, shuffle).at(positions, seed, epoch)]


@examples(40)
@given(POOLS, SEEDS, st.booleans())
def test_quotas_are_exact_passes_are_whole_and_occurrences_count(pools, seed, shuffle):
    pool_of = [pool for pool, (size, _) in enumerate(pools) for _ in range(size)]
    streams = [[] for _ in pools]
    for epoch in range(4):
        seen = Counter()
        for sample_id, occurrence in zip(*epoch_of(pools, seed, epoch, shuffle), strict=True):
            assert occurrence == seen[sample_id]
            seen[sample_id] += 1
            streams[pool_of[sample_id]].append(sample_id)
        assert list(map(len, streams)) == [count * (epoch + 1) for _, count in pools]
    for (size, _), stream in zip(pools, streams, strict=True):
        for start in range(0, len(stream), size):
            one_pass = stream[start : start + size]
            assert len(set(one_pass)) == len(one_pass)
            assert shuffle or one_pass == sorted(one_pass)


@examples(25)
@given(POOLS, SEEDS, st.integers(0, 2**63 - 1), st.data())
def test_any_positions_are_found_without_the_others(pools, seed, epoch, data):
    ids, occurrences = epoch_of(pools, seed, epoch)
    positions = data.draw(st.lists(st.integers(0, len(ids) - 1), max_size=20))
    found = order_of(pools).at(np.array(positions, np.int64), seed, epoch)
    assert found[0].tolist() == [ids[position] for position in positions]
    assert found[1].tolist() == [occurrences[position] for position in positions]


def test_each_pass_pool_and_seed_has_an_order_of_its_own():
    passes = []
    for seed in range(3):
        ids = [each for epoch in range(4) for each in epoch_of([(20, 30)] * 2, seed, epoch)[0]]
        for pool in range(2):
            stream = [each % 20 for each in ids if each // 20 == pool]
            passes += [tuple(stream[start : start + 20]) for start in range(0, 120, 20)]
    assert len(set(passes)) == len(passes) == 36


def test_quotas_hold_all_along_the_epoch_and_for_every_rank():
    is_first = np.array(epoch_of([(100, 50_000), (100, 50_000)], 0, 0)[0]) < 100
    assert np.abs(np.cumsum(is_first - 0.5)).max() < 60
    assert np.abs(is_first.reshape(-1, 8).mean(axis=0) - 0.5).max() < 0.02


def test_many_small_pools_are_spread_over_the_epoch():
    ids = np.array(epoch_of([(1, 1)] * 3000 + [(5, 27_000)], 0, 0)[0])
    assert sorted(ids[ids < 3000]) == list(range(3000))
    assert np.abs((ids < 3000).reshape(10, -1).sum(axis=1) - 300).max() < 70


def test_the_end_of_a_vast_epoch_is_reached_at_once():
    order = order_of([(10**11, 7 * 10**11), (3, 3 * 10**11)])
    ids, occurrences = order.at(10**12 - 1 - np.arange(2000), 1, 2**62)
    small = ids >= 10**11
    assert 550 < small.sum() < 650
    assert (set(occurrences[~small]), occurrences[small].max()) == ({6}, 10**11 - 1)


def test_small_permutations_are_uniform_and_can_be_undone():
    keys = np.repeat(hashed(np.arange(12_000), 1), 4)
    positions, counts = np.tile(np.arange(4), 12_000), np.full(48_000, 4)
    landed = permute_each(positions, counts, keys)
    assert (permute_each(landed, counts, keys, undo=True) == positions).all()
    found = Counter(map(tuple, landed.reshape(-1, 4).tolist()))
    assert len(found) == 24
    assert sum((count - 500) ** 2 / 500 for count in found.values()) < 50  # Chi-squared, p = 0.001.


@given(st.integers(1, 10**12), st.lists(st.integers(0, 1000), min_size=1, max_size=8).filter(any))
def test_counts_add_up_and_are_within_one_of_their_quotas(total, weights):
    quotas = [Fraction(weight * total, sum(weights)) for weight in weights]
    try:
        counts = apportion(total, [weight / 1000 for weight in weights]).tolist()
    except SpecError:
        assert any(0 < quota < 1 for quota in quotas)
        return
    assert sum(counts) == total
    assert all(abs(count - quota) < 1 for count, quota in zip(counts, quotas, strict=True))


@pytest.mark.parametrize(
    ("shuffle", "released"),
    [
        (True, [528, 5, 4, 3, 6, 585, 3, 0, 6, 763]),
        (False, [507, 508, 3, 509, 510, 511, 4, 512, 513, 5]),
    ],
)
def test_the_order_stays_as_released(shuffle, released):
    ids, _ = order_of([(7, 3000), (1000, 7000)], shuffle).at(np.arange(5000, 5010), 3, 2)
    assert ids.tolist() == released
