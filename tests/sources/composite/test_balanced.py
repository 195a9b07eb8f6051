"""How often a `balanced` source gives each class and each sample."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feedline.sources import Balanced
from support.composed import epoch_of, table
from support.tiers import examples


@examples(25)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.sampled_from([0, 0.5, 1]))
def test_classes_come_by_their_weights_and_their_samples_evenly(sizes, power):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)) * 7, sizes))
    times = Counter(epoch_of(Balanced(table(label=labels), samples=400, power=power)))
    assert times.total() == 400
    for label, size in enumerate(sizes):
        own = [times[number] for number in np.flatnonzero(labels == label * 7)]
        assert abs(sum(own) - 400 * size**power / sum(each**power for each in sizes)) < 1
        assert max(own) - min(own) <= 1


def test_by_default_an_epoch_is_just_long_enough_for_the_classes_to_be_equal():
    source = table(label=[0] * 8 + [1, 2])
    assert Counter(epoch_of(Balanced(source), "label")) == {0: 4, 1: 4, 2: 4}
    assert sorted(epoch_of(Balanced(source, power=1))) == list(range(10))
