"""Combinators, and ops that arrange fields."""

from collections import Counter

import numpy as np
import pytest

import feedline
from feedline import Pipeline, SpecError, ops, sources
from support.data import by_id, frozen, picture, training

PIPELINE = Pipeline(sources.ImageFolder("x"))
IMAGE = picture(6, 6)


def width_counts(op, runs=600):
    return Counter(feedline.apply([op], IMAGE, seed=seed).shape[1] - 6 for seed in range(runs))


def wider(by):
    return ops.Pad([by, 0, 0, 0])


def test_random_apply_draws_once_for_all_of_its_ops():
    counts = width_counts(ops.RandomApply([wider(1), wider(2)], p=0.25))
    assert counts.keys() == {0, 3}
    assert 115 < counts[3] < 185


def test_random_choice_runs_exactly_one_by_weight():
    counts = width_counts(ops.RandomChoice([wider(1), wider(2), wider(4)], p=[1, 0, 3]))
    assert counts.keys() == {1, 4}
    assert 115 < counts[1] < 185


def test_nested_ops_draw_independently():
    coin = [ops.RandomApply([wider(by)]) for by in (1, 2, 4)]
    counts = width_counts(ops.Compose([ops.RandomChoice([ops.Compose(coin[:2]), coin[2]])]))
    expected = {0: 225, 1: 75, 2: 75, 3: 75, 4: 150}
    assert all(abs(counts[by] - count) < 35 for by, count in expected.items())


@pytest.mark.full
def test_a_nested_chain_is_exact_through_a_server(client, host, photos):
    colours = ops.RandomChoice([ops.ColorJitter(0.4, 0.4, 0.4, 0.1), ops.RandomLighting(0.1)])
    nested = ops.Compose(
        [ops.RandomApply([ops.RandomPerspective(), colours]), ops.RandomVerticalFlip()]
    )
    pipeline = Pipeline(sources.ImageFolder(photos)).map(ops.Decode(), nested, ops.Resize([9, 9]))
    assert Pipeline.from_dict(pipeline.to_dict()) == pipeline
    with feedline.local(pipeline.batch(5), workers=1) as loader:
        assert by_id(client.loader(host(pipeline.shuffle()))) == by_id(loader)


def test_a_combinators_field_goes_to_members_without_their_own():
    op = ops.Compose([wider(1), ops.Pad([2, 0, 0, 0], field="b")], field="a")
    result = feedline.apply([op], {"a": IMAGE, "b": IMAGE, "image": IMAGE})
    assert [image.shape[1] for image in result.values()] == [7, 8, 6]


def test_select_rename_and_constant(client, host, photos):
    plain = next(iter(client.loader(host(training(photos)))))
    chain = [ops.Constant("size", [32.0, 32]), ops.Rename({"image": "label", "label": "image"})]
    batch = next(
        iter(client.loader(host(training(photos).map(*chain, ops.Select(["size", "label"])))))
    )
    assert list(batch) == ["size", "label"]
    assert frozen(batch) == frozen({"size": np.full((8, 2), 32, "f4"), "label": plain["image"]})


@pytest.mark.parametrize(
    ("op", "says"),
    [
        (ops.RandomApply([ops.Normalize(1, 2)]), "float32 in some samples and uint8 in others"),
        (ops.RandomApply([ops.Constant("x", 1)]), "'x' would exist in only some samples"),
        (
            ops.Compose([wider(1), ops.Select("imag")]),
            r"transforms\[0\].transforms\[1\].*mean 'image'",
        ),
        (ops.Rename({"image": "label"}), "two fields would have one name"),
    ],
)
def test_a_chain_whose_samples_would_differ_in_kind_is_refused(op, says):
    with pytest.raises(SpecError, match=says):
        feedline.apply([op], {"image": IMAGE, "label": 1})


@pytest.mark.parametrize("take", [PIPELINE.map, ops.Compose, ops.RandomApply, ops.RandomChoice])
def test_a_class_in_place_of_an_instance_gives_its_position_and_the_fix(take):
    with pytest.raises(
        ValueError, match=r"transforms\[1\]: got the class ToTensor.*write ToTensor\("
    ):
        take([ops.Decode(), ops.ToTensor])


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: PIPELINE.map(ops.Decode(), column_order=["image"]), "column_order.*select"),
        (lambda: PIPELINE.map(lambda x: x, input_columns="image"), "input_columns.*field"),
        (lambda: PIPELINE.map(operations=[ops.Decode()]), r"operations but no ops; write map\(op"),
        (lambda: PIPELINE.batch(2, drop_remainder=True), "last: drop"),
        (lambda: ops.RandomHorizontalFlip(prob=1), "prob.*use p"),
        (lambda: sources.TFRecord("x", num_shards=2), "world_size"),
    ],
)
def test_another_frameworks_argument_names_its_replacement(make, says):
    with pytest.raises(ValueError, match=says):
        make()
