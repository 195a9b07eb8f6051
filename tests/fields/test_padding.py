"""Fields that vary in their first axis, in all axes, or not at all."""

import numpy as np
import pytest
import safetensors.numpy

from feedline import DataError, Pipeline, SpecError, ops
from support import plugin
from support.data import frozen

SHAPED = Pipeline(plugin.shapes(7))


def padded(samples, shape, fill):
    widths = [
        [(0, goal - side) for side, goal in zip(each.shape, shape, strict=True)] for each in samples
    ]
    return np.stack(
        [
            np.pad(each, width, constant_values=fill)
            for each, width in zip(samples, widths, strict=True)
        ]
    )


def samples_of(name):
    return [plugin.shaped_sample(number)[name] for number in range(7)]


@pytest.mark.parametrize("collate", ["pad", "list"])
def test_unbatch_gives_each_sample_back_exactly(client, host, collate):
    name = host(SHAPED.batch(1, collate=collate))
    for size in (1, 2, 3, 7, 9):
        samples = [
            sample for batch in client.loader(name, batch_size=size) for sample in batch.unbatch()
        ]
        assert frozen(samples) == frozen([plugin.shaped_sample(number) for number in range(7)])


def test_the_description_shows_static_shapes(client, host):
    fields = client.describe(host(SHAPED))["fields"]
    assert {name: field["shape"] for name, field in fields.items()} == {
        "boxes": [None, 4], "image": [None] * 3, "fixed": [4, 3], "key": [], "words": [None]
    }  # fmt: skip


@pytest.mark.parametrize(
    ("settings", "boxes", "image", "fill"),
    [
        ({}, (3, 4), (7, 7, 3), 0),
        ({"pad_value": {"boxes": -1}, "pad_to_multiple": 5}, (5, 4), (10, 10, 5), -1),
        (
            {"pad_to": {"boxes": [9, None]}, "pad_to_multiple": {"image": [4, 1, 2]}},
            (9, 4),
            (8, 7, 4),
            0,
        ),
    ],
)
def test_client_and_server_pad_as_asked(server, host, settings, boxes, image, fill):
    name = host(SHAPED.batch(7, collate="pad", **settings))
    (batch,) = server.client.loader(name)
    assert batch.shapes["image"].tolist() == [list(each.shape) for each in samples_of("image")]
    finished = safetensors.numpy.load(server.get(f"/v1/pipelines/{name}/batches/0").content)
    for result in (batch, finished):
        assert frozen(result["boxes"]) == frozen(padded(samples_of("boxes"), boxes, fill))
        assert frozen(result["image"]) == frozen(padded(samples_of("image"), image, 0))
        assert frozen(result["fixed"]) == frozen(np.stack(samples_of("fixed")))


def test_padding_comes_after_normalising_and_does_not_travel(server, host):
    pipeline = SHAPED.map(ops.Normalize(9, 2), ops.Rename({"image": "x"}), ops.Select("x"))
    name = host(pipeline.batch(7, collate="pad", pad_to={"x": [500, 500, 3]}))
    (batch,) = server.client.loader(name)
    expected = [(each.astype("f4") - 9) / 2 for each in samples_of("image")]
    assert frozen(batch) == frozen({"x": padded(expected, (500, 500, 3), 0)})
    wire = server.get(f"/v1/pipelines/{name}/stream", finish="normalize,pad").content
    assert len(wire) < sum(each.size for each in expected) + 1200


def test_a_sample_larger_than_the_fixed_shape_is_named(client, host):
    with pytest.raises(DataError, match=r"'boxes' to \[2, 4\].*\[3, 4\] in item 3"):
        list(client.loader(host(SHAPED.batch(7, collate="pad", pad_to={"boxes": [2, 4]}))))


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"collate": "pad", "pad_value": {"box": 1}}, "did you mean 'boxes'"),
        ({"collate": "pad", "pad_value": -1}, "uint8, which cannot hold the fill -1"),
        ({"collate": "pad", "pad_to": {"boxes": [3]}}, "each of 2 axes"),
        ({"pad_to_multiple": 8}, "need collate: pad"),
    ],
)
def test_impossible_padding_is_refused_when_put(host, settings, says):
    with pytest.raises(SpecError, match=says):
        host(SHAPED.batch(2, **settings))
