"""The weights and origins of a `mix`, also within other composites."""

from collections import Counter

import numpy as np

from feedline.sources import Balanced, Concat, Filter, Mix, Split
from support.composed import PARTS, epoch_of, field_of, table
from support.scans import read_all


def test_weights_multiply_through_nesting():
    a, b, c = (table(10, first, label=np.arange(10) // 8) for first in (0, 100, 200))
    inner = Mix([a, b], [3, 1], 80)

    def quotas(source):
        return Counter(number // 100 for number in epoch_of(source, epoch=3))

    assert quotas(Mix([inner, c], [4, 1], 50)) == {0: 30, 1: 10, 2: 10}
    assert quotas(Mix([inner, c], [0, 1], 50)) == {2: 50}
    assert quotas(Concat([inner, c])) == {0: 60, 1: 20, 2: 10}
    assert quotas(Filter(inner, {"label": 1})) == {0: 12, 1: 4}
    assert quotas(Filter(inner, {"origin": 1})) == {1: 20}
    assert quotas(Mix([a, b], [3, 1], 80, limit=8)) == {0: 6, 1: 2}
    assert quotas(Balanced(inner)) == {0: 60, 1: 20}
    assert Counter(epoch_of(Balanced(inner), "label")) == {0: 40, 1: 40}
    assert Counter(epoch_of(Mix([Balanced(a), c], [4, 1], 50), "label")) == {0: 28, 1: 22}
    train, held_out = (set(epoch_of(Split(inner, part, 0.3))) for part in PARTS[:2])
    assert (len(train), len(held_out), train & held_out) == (14, 6, set())


def test_an_inner_origin_gives_way_unless_it_has_a_name_of_its_own():
    pair = [table(1), table(1)]
    assert field_of(Mix([Mix(pair, [1, 1], 2), table(1)], [2, 1], 3), "origin") == [0, 0, 1]
    inner = Mix(pair, [1, 1], 2, origin="inner")
    assert field_of(Mix([inner, inner], [1, 1], 4), "inner") == [0, 1, 0, 1]
    assert list(read_all(Mix(pair, [1, 1], 2, origin=None))[0]) == ["number"]
