"""Colour ops, policies, erasing and views, against torchvision v2."""

import colorsys
from collections import Counter

import numpy as np
import pytest

import feedline
from feedline import Pipeline, SpecError, ops, sources
from feedline_service.media.images.warp import warp
from feedline_service.transforms.kernels import policies
from support.chains import run_chain
from support.data import MEAN, STD, by_id, picture, training
from support.tiers import library

IMAGE = picture(60, 80) // 2 + 30
THEIR_NAMES = {
    name: name.title().replace("_", "") for name in (*policies.WARPS, *policies.RECOLORS)
}


@pytest.fixture(scope="module")
def v2():
    return library("torchvision.transforms.v2")


def gaps(ours, transform, v2):
    theirs = transform(v2.functional.to_image(IMAGE)).permute(1, 2, 0).numpy()
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("Grayscale", [1], 1),
        ("Grayscale", [3], 1),
        ("RandomGrayscale", [1], 1),
        ("RandomSolarize", [100, 1], 0),
        ("GaussianBlur", [9, (1.5, 1.5)], 1),
        ("ColorJitter", [(1.3, 1.3)], 1),
        ("ColorJitter", [0, (0.6, 0.6)], 1),
        ("ColorJitter", [0, 0, (1.4, 1.4)], 1),
        ("ColorJitter", [0, (0.2, 0.2)], 2),
        ("ColorJitter", [0, 0, (0.2, 0.2)], 2),
        ("ColorJitter", [0, (2, 2)], 2),
        ("ColorJitter", [0, 0, (2, 2)], 2),
        *(("ColorJitter", [0, 0, 0, (turn, turn)], 1) for turn in (-0.5, -0.1, -0.001, 0.1, 0.4)),
    ],
)
def test_colour_ops_at_fixed_parameters(v2, name, arguments, levels):
    ours = run_chain([getattr(ops, name)(*arguments)], IMAGE)
    assert gaps(ours, getattr(v2, name)(*arguments), v2).max() <= levels


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "ranges"),
    [("RandAugment", policies.RAND_AUGMENT), ("TrivialAugmentWide", policies.WIDE)],
)
@pytest.mark.parametrize("change", THEIR_NAMES)
def test_each_change_of_a_policy_at_fixed_magnitudes(v2, name, ranges, change):
    """Warps pick the same pixel in 98% of places, the rest being ties."""
    theirs = getattr(v2, name)()
    assert set(theirs._AUGMENTATION_SPACE) == set(THEIR_NAMES.values())
    table, signed = theirs._AUGMENTATION_SPACE[THEIR_NAMES[change]]
    for step, sign in [(9, 1), (23, -1)]:
        magnitudes = table(31, 60, 80)
        magnitude = 0.0 if magnitudes is None else float(magnitudes[step]) * (sign if signed else 1)
        arguments = (THEIR_NAMES[change], magnitude, theirs.interpolation, theirs._fill)

        def transform(image, arguments=arguments):
            return theirs._apply_image_or_video_transform(image, *arguments)

        if change in policies.WARPS:
            matrix = policies.WARPS[change](ranges, 60, 80, sign * step / 30)
            assert (
                gaps(warp(IMAGE, matrix, (60, 80), "nearest", [0] * 3), transform, v2)
                .any(axis=2)
                .mean()
                < 0.02
            )
        else:
            ours = policies.RECOLORS[change](ranges, IMAGE, sign * step / 30)
            assert gaps(ours, transform, v2).max() <= (2 if change == "color" else 1)


@pytest.mark.parametrize("turn", [-0.5, -0.37, -0.03, -0.001, 0.1, 1 / 3, 0.5])
def test_hue_is_turned_to_the_nearest_level(turn):
    colours = np.random.default_rng(0).integers(0, 256, (2000, 3), np.uint8)
    colours[:27] = np.uint8([0, 9, 255])[np.indices((3, 3, 3)).reshape(3, -1).T]
    turned = (np.add(colorsys.rgb_to_hsv(*each), (turn + 1, 0, 0)) for each in colours.tolist())
    exact = [colorsys.hsv_to_rgb(hue % 1, saturation, value) for hue, saturation, value in turned]
    ours = run_chain([ops.ColorJitter(hue=(turn, turn))], colours.reshape(40, 50, 3))
    assert np.abs(ours.reshape(-1, 3) - exact).max() < 0.501


def test_rand_augment_picks_evenly_among_its_changes():
    results = Counter(
        run_chain([ops.RandAugment(1)], IMAGE, seed).tobytes() for seed in range(1400)
    )
    # Nine changes have two directions. Solarizing leaves this dark image as identity does.
    assert len(results) == 9 * 2 + 4
    assert 160 < results.pop(IMAGE.tobytes()) < 240
    assert 30 < min(results.values()) <= max(results.values()) < 130


@pytest.mark.full
def test_erasing_draws_rectangles_as_torchvision_does(v2):
    import torch

    torch.manual_seed(0)

    def window(erased):
        rows, columns = np.flatnonzero(erased.any(axis=1)), np.flatnonzero(erased.any(axis=0))
        assert erased.sum() == rows.size * columns.size
        return rows[0], columns[0], rows.size, columns.size

    ours = [
        window(run_chain([ops.RandomErasing(1)], IMAGE, seed)[..., 0] == 0) for seed in range(1000)
    ]
    theirs = [
        window(v2.RandomErasing(1)(torch.ones(3, 60, 80))[0].numpy() == 0) for _ in range(1000)
    ]
    quartiles = [np.quantile(each, [0.25, 0.5, 0.75], axis=0) for each in (ours, theirs)]
    assert np.abs(quartiles[0] - quartiles[1]).max() <= 3


def test_random_erasing_is_unit_noise():
    noise = run_chain(
        [ops.Cast("float32"), ops.RandomErasing(1, (0.3, 0.3), value="random")], IMAGE
    )
    noise = noise[noise != IMAGE]
    assert (abs(noise.mean()) < 0.05, abs(noise.std() - 1) < 0.05) == (True, True)


def test_erasing_after_normalising_still_travels_as_uint8(server, host, photos):
    pipeline = training(photos).map(ops.RandomErasing(value=[1, 2, 3]))
    name, stopper = host(pipeline), ops.CenterCrop(32)  # Nothing before a crop can be deferred.
    assert by_id(server.client.loader(name)) == by_id(
        server.client.loader(host(pipeline.map(stopper)))
    )
    wire = server.get(f"/v1/pipelines/{name}/stream", finish="normalize,erase", steps=1).content
    assert len(wire) < 1.1 * 8 * 32 * 32 * 3


def test_views_share_one_decode_and_draw_apart(server, host, photos):
    def view(size):
        return [ops.RandomResizedCrop(size), ops.Normalize(MEAN, STD), ops.HwcToChw()]

    views = ops.Views({"a": view(32), "b": view(32), "small": view(16)})
    pipeline = Pipeline(sources.ImageFolder(photos)).map(ops.Decode(), views).batch(8)
    assert Pipeline.from_dict(pipeline.to_dict()) == pipeline
    name = host(pipeline)
    batch = next(iter(server.client.loader(name)))
    assert {name: field.shape[1:] for name, field in batch.items()} == {
        "label": (), "a": (3, 32, 32), "b": (3, 32, 32), "small": (3, 16, 16)
    }  # fmt: skip
    assert (batch["a"] != batch["b"]).any(axis=(1, 2, 3)).all()
    wire = server.get(f"/v1/pipelines/{name}/stream", finish="normalize", steps=1).content
    assert len(wire) < 1.1 * 8 * 3 * (2 * 32 * 32 + 16 * 16)
    with pytest.raises(SpecError, match="field 'label' already"):
        feedline.apply([ops.Views({"label": []})], {"image": IMAGE, "label": 1})
