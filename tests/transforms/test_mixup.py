"""MixUp and CutMix."""

import numpy as np
import pytest
import safetensors.numpy

from feedline import DataError, Pipeline, SpecError, ops, sources
from feedline_service.core.rng import Rng
from support.data import encode, frozen, record, write


@pytest.fixture(scope="module")
def flat_colours(tmp_path_factory):
    """Sample n has label n, and every value of it is 10 n + 10. Sample 2 is bad."""
    folder = tmp_path_factory.mktemp("colours")
    for number in range(7):
        file = encode(np.full((20, 30, 3), 10 * number + 10, np.uint8), "PNG")
        write(folder / f"{number}/image.png", b"" if number == 2 else file)
    return Pipeline(sources.ImageFolder(folder)).map(ops.Decode()).on_error("skip")


@pytest.mark.parametrize("layout", [[], [ops.HwcToChw()]])
@pytest.mark.parametrize("kind", ["mixup_alpha", "cutmix_alpha"])
def test_labels_tell_the_mix_and_no_filler_is_in_it(server, host, flat_colours, kind, layout):
    name = host(flat_colours.map(ops.Cast("float32"), *layout).batch(5, last="pad", mix={kind: 1}))
    loader, shares = server.client.loader(name), set()
    assert loader.describe()["fields"]["label"]["shape"] == [7]
    for batch in (batch for _ in range(6) for batch in loader):
        labels, images = batch["label"], batch["image"].reshape(5, -1)
        np.testing.assert_allclose(labels.sum(axis=1), 1, rtol=1e-6)
        np.testing.assert_allclose(images.mean(axis=1), labels @ np.arange(10, 80, 10), rtol=1e-5)
        own = batch.ids[batch.valid]
        share = labels[0, own[0]]
        expected = share * np.eye(7)[own] + (1 - share) * np.eye(7)[np.roll(own, 1)]
        np.testing.assert_allclose(labels[batch.valid], expected, atol=1e-6)
        assert (labels[~batch.valid] == np.eye(7)[own[0]]).all()
        assert len(np.unique(images[0])) <= (1 if kind == "mixup_alpha" else 2)
        shares.add(share)
    assert len(shares) > 9
    finished = safetensors.numpy.load(
        server.get(f"/v1/pipelines/{name}/batches/1", epoch=5).content
    )
    assert frozen({field: finished[field] for field in batch}) == frozen(batch)


def test_mixing_repeats_and_the_pixels_still_travel_as_uint8(server, host, flat_colours):
    mix = {"mixup_alpha": 0.2, "cutmix_alpha": 1, "p": 0.7, "num_classes": 10}
    name = host(flat_colours.map(ops.ToTensor()).batch(4, mix=mix))
    assert record(server.client.loader(name, epoch=3)) == record(
        server.client.loader(name, epoch=3)
    )
    finish = "rescale,one_hot,mixup,cutmix"
    wire = server.get(f"/v1/pipelines/{name}/stream", finish=finish, offset=3).content
    assert len(wire) < 4 * 20 * 30 * 3 + 1200


@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_the_weights_follow_the_beta_distribution(alpha):
    ours = [Rng(0, 0, number, 0).beta(alpha) for number in range(20_000)]
    theirs, points = (
        np.random.default_rng(0).beta(alpha, alpha, 200_000),
        np.linspace(0.05, 0.95, 10),
    )
    assert max(abs((ours < point).mean() - (theirs < point).mean()) for point in points) < 0.015


def test_impossible_mixing_is_explained(client, host, flat_colours):
    with pytest.raises(SpecError, match=r"batch\.mix: MixUp needs floats"):
        host(flat_colours.batch(2, mix={"mixup_alpha": 1}))
    with pytest.raises(DataError, match="labels from 0 to 2"):
        list(client.loader(host(flat_colours.batch(7, mix={"cutmix_alpha": 1, "num_classes": 3}))))
