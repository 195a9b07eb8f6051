"""The parts of a `split`, held to their promises by plain counting."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.sources import Split
from support.composed import PARTS, field_of, table
from support.tiers import examples


@examples(30)
@given(
    st.integers(20, 300),
    st.sampled_from([0.1, 0.25, 3]),
    st.sampled_from([0.2, 5]),
    st.integers(0, 6),
)
def test_the_parts_of_a_split_are_disjoint_complete_and_of_the_size_asked(
    count, validation, test, seed
):
    parts = [field_of(Split(table(count), part, validation, test, seed)) for part in PARTS]
    assert sorted(each for part in parts for each in part) == list(range(count))
    assert all(part == sorted(part) for part in parts)
    for part, size in zip(parts[1:], (validation, test), strict=True):
        assert abs(len(part) - (size if size >= 1 else size * count)) <= 0.5


def test_train_and_test_alone_hold_every_sample():
    train, test = (field_of(Split(table(100), part, test=0.2)) for part in ("train", "test"))
    assert len(test) == 20
    assert sorted(train + test) == list(range(100))


def test_a_split_follows_its_seed_alone_and_stays_as_released():
    held_out = [field_of(Split(table(100), "test", test=5, seed=seed)) for seed in range(200)]
    assert held_out[0] == [13, 20, 21, 33, 95]
    assert field_of(Split(table(100), "test", validation=0.5, test=5)) == held_out[0]
    times = Counter(number for part in held_out for number in part)
    assert (len(times), max(times.values()) < 25) == (100, True)


def test_a_stratified_split_has_each_class_in_proportion():
    labels = np.random.default_rng(0).permutation([0] * 160 + [1] * 30 + [2] * 10)
    for seed in range(5):
        found = [
            Counter(field_of(Split(table(label=labels), part, 0.2, 0.1, seed, "label"), "label"))
            for part in PARTS
        ]
        assert found == [{0: 16 * n, 1: 3 * n, 2: n} for n in (7, 2, 1)]


@pytest.mark.parametrize("seed", range(4))
def test_a_split_keeps_together_what_it_is_told_to(seed):
    patients = [f"p{each}" for each in np.random.default_rng(seed).integers(0, 40, 200)]
    parts = [
        field_of(Split(table(who=patients), part, 0.2, 0.001, seed, together="who"), "who")
        for part in PARTS
    ]
    assert sorted(each for part in parts for each in part) == sorted(patients)
    assert sum(len(set(part)) for part in parts) == len(set(patients))
    assert (abs(len(parts[1]) - 40) <= 6, len(set(parts[2]))) == (True, 1)
