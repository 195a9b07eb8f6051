import itertools
from collections import Counter

import numpy as np
import pytest

from feedline_service.core.rng import Rng
from feedline_service.order.permutation import permute

SIZES = [*range(1, 70), *(2**power + off for power in range(7, 21) for off in (-1, 0, 1))]


def order(count, seed=0, epoch=0):
    return permute(np.arange(count), count, seed, epoch)


@pytest.mark.full
def test_the_shuffle_is_a_permutation_at_every_size():
    for count in SIZES:
        assert np.array_equal(np.sort(order(count, seed=count)), np.arange(count)), count


@pytest.mark.parametrize("count", [2**32 + 1, 10**15, 2**63 - 1])
def test_any_part_of_a_huge_order_is_at_hand(count):
    landed = permute(np.arange(count - 1000, count), count, 0, 0)
    assert len(set(landed.tolist())) == 1000
    assert 0 <= landed.min() < count // 50
    assert count - count // 50 < landed.max() < count


@pytest.mark.full
def test_every_order_of_a_small_set_is_about_as_likely():
    counts = Counter(tuple(order(4, epoch=epoch)) for epoch in range(1200))
    chi_square = sum((counts[each] - 50) ** 2 / 50 for each in itertools.permutations(range(4)))
    assert chi_square < 49.7  # 23 degrees of freedom, p = 0.001


def test_neighbours_are_scattered_as_by_a_fair_shuffle():
    count = 100_000
    landed = order(count)
    for lag in (1, 2, 316, 317):
        assert abs(np.corrcoef(landed[:-lag], landed[lag:])[0, 1]) < 0.015
    assert abs(np.corrcoef(np.arange(count), landed)[0, 1]) < 0.015


def test_seed_and_epoch_are_not_interchangeable():
    orders = {tuple(order(50, seed, epoch)) for seed in range(4) for epoch in range(4)}
    assert len(orders) == 16


def test_an_ops_draws_depend_on_every_part_of_its_address_and_on_no_other_op():
    def first(*address, path=b"0"):
        rng = Rng(*address)
        rng.bits()
        rng.enter(path)
        return rng.bits()

    draws = {first(*address) for address in itertools.product((0, 1), repeat=4)}
    assert len(draws | {first(0, 0, 0, 0, path=b"1"), first(0, 0, 0, 0, path=b"0.0")}) == 18
    untouched = Rng(0, 0, 0, 0)
    untouched.enter(b"0")
    assert untouched.bits() == first(0, 0, 0, 0)
