"""The basic ops, against torchvision, Pillow, OpenCV and plain NumPy."""

from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image

from feedline import Pipeline, ops, sources
from feedline_service.core.failures import BadSampleError
from support.chains import run_chain
from support.data import MEAN, STD, picture, reference_data
from support.tiers import library

UNIT_MEAN, UNIT_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE = picture(37, 53)


@pytest.fixture(scope="module")
def tv():
    return library("torchvision.transforms")


def distance(first, second):
    assert first.shape == np.shape(second)
    return np.abs(first.astype(float) - np.asarray(second)).max()


def coordinates(height, width):
    return np.dstack([*np.indices((height, width), np.uint8), np.zeros((height, width), np.uint8)])


@pytest.mark.full
def test_the_validation_recipe_is_within_a_level_of_torchvision(client, host):
    golden = np.load(reference_data("goldens/torchvision.npz"))
    pipeline = Pipeline(sources.ImageFolder(reference_data("goldens/images"))).batch(6)
    pipeline = pipeline.map(ops.Decode(orientation="ignore"), ops.Resize(256), ops.CenterCrop(224))
    (batch,) = client.loader(host(pipeline))
    assert distance(batch["image"], golden["crop_u8"]) <= 1
    (batch,) = client.loader(host(pipeline.map(ops.ToTensor(), ops.Normalize(UNIT_MEAN, UNIT_STD))))
    assert distance(batch["image"][0], golden["normalized_f32"]) <= 1.001 / 255 / min(UNIT_STD)


@pytest.mark.parametrize("size", [(11, 17), (80, 61), (37, 20)])
@pytest.mark.parametrize(("name", "levels"), [("bilinear", 1), ("bicubic", 2), ("nearest", 0)])
def test_antialiased_resizing_follows_pillow(size, name, levels):
    image = IMAGE // 2 + 64  # Nothing clips, so the order of the two passes hardly matters.
    expected = Image.fromarray(image).resize(size[::-1], Image.Resampling[name.upper()])
    assert distance(run_chain([ops.Resize(size, name)], image), expected) <= levels
    assert (
        distance(run_chain([ops.Resize(size, name)], image.astype("f4")), expected) <= levels * 1.1
    )


@pytest.mark.parametrize(
    ("name", "size", "flag"),
    [
        ("bilinear", (11, 17), cv2.INTER_LINEAR),
        ("bicubic", (11, 17), cv2.INTER_CUBIC),
        ("nearest", (11, 17), cv2.INTER_NEAREST),
        ("area", (11, 17), cv2.INTER_AREA),
        ("auto", (11, 17), cv2.INTER_AREA),
        ("auto", (80, 61), cv2.INTER_LINEAR),
    ],
)
def test_plain_resizing_is_opencvs(request, name, size, flag):
    resized = run_chain([ops.Resize(size, name, antialias=False)], IMAGE)
    request.addfinalizer(partial(cv2.ipp.setUseIPP, cv2.ipp.useIPP()))
    cv2.ipp.setUseIPP(False)  # Its bicubic depends on the processor.
    assert np.array_equal(resized, cv2.resize(IMAGE, size[::-1], interpolation=flag))


@pytest.mark.full
def test_sizes_and_centres_agree_with_torchvision(tv):
    rng = np.random.default_rng(0)
    for height, width, size, extra in rng.integers(8, 60, (150, 4)).tolist():
        pixels = picture(height, width)
        image = Image.fromarray(pixels)
        for max_size in (None, size + extra):
            resized = run_chain([ops.Resize(size, max_size=max_size)], pixels)
            assert resized.shape[1::-1] == tv.Resize(size, max_size=max_size)(image).size
        cropped = run_chain([ops.CenterCrop([size, extra])], pixels)
        assert np.array_equal(cropped, tv.CenterCrop([size, extra])(image))


@pytest.mark.full
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("padding", "size"), [(2, (41, 57)), ([1, 3], (43, 55)), ([1, 2, 3, 4], (43, 57))]
)
def test_random_crop_pads_as_torchvision_does(tv, mode, padding, size):
    options = {"padding": padding, "fill": (1, 2, 3), "padding_mode": mode}
    expected = tv.RandomCrop(size, **options)(Image.fromarray(IMAGE))
    assert np.array_equal(run_chain([ops.RandomCrop(size, **options)], IMAGE), expected)


def test_random_crop_reaches_every_window_and_refuses_a_small_image():
    corners = {
        tuple(run_chain([ops.RandomCrop(3)], coordinates(5, 6), s)[0, 0, :2]) for s in range(200)
    }
    assert corners == {(top, left) for top in range(3) for left in range(4)}
    with pytest.raises(BadSampleError, match="pad_if_needed"):
        run_chain([ops.RandomCrop(40)], IMAGE)
    assert run_chain([ops.RandomCrop(40, pad_if_needed=True)], IMAGE).shape == (40, 40, 3)


@pytest.mark.full
def test_random_resized_crop_draws_windows_as_torchvision_does(tv):
    import torch

    torch.manual_seed(0)
    crop, image = ops.RandomResizedCrop(128, interpolation="nearest"), coordinates(90, 120)
    results = (run_chain([crop], image, seed).astype(int) for seed in range(2000))
    ours = [[*each[0, 0, :2], *(each[-1, -1, :2] - each[0, 0, :2] + 1)] for each in results]
    blank = torch.empty(3, 90, 120)
    theirs = [tv.RandomResizedCrop.get_params(blank, crop.scale, crop.ratio) for _ in range(2000)]
    deciles = np.linspace(0.1, 0.9, 9)
    assert distance(np.quantile(ours, deciles, axis=0), np.quantile(theirs, deciles, axis=0)) <= 4


def test_random_resized_crop_falls_back_to_the_centre():
    crop = ops.RandomResizedCrop(37, scale=(2, 2), ratio=(1, 1))
    assert np.array_equal(run_chain([crop], IMAGE), IMAGE[:, 8:45])


def test_a_flip_mirrors_as_often_as_asked():
    results = [run_chain([ops.RandomHorizontalFlip(0.25)], IMAGE, seed) for seed in range(1000)]
    flipped = sum(np.array_equal(result, IMAGE[:, ::-1]) for result in results)
    assert 210 < flipped < 290
    assert sum(np.array_equal(result, IMAGE) for result in results) == 1000 - flipped


def test_normalize_works_before_or_after_a_change_of_layout():
    expected = ((IMAGE.astype("f4") - np.float32(MEAN)) / np.float32(STD)).transpose(2, 0, 1)
    normalize = ops.Normalize(MEAN, STD)
    for chain in (
        [normalize, ops.HwcToChw()],
        [ops.HwcToChw(), normalize],
        [normalize, ops.ToTensor()],
        [ops.CropMirrorNormalize(mean=MEAN, std=STD)],
    ):
        result = run_chain(chain, IMAGE)
        assert (result.dtype, distance(result, expected)) == (np.float32, 0)


@pytest.mark.full
def test_to_tensor_and_normalize_equal_torchvisions(tv):
    theirs = tv.Normalize(UNIT_MEAN, UNIT_STD)(tv.ToTensor()(IMAGE)).numpy()
    assert np.array_equal(
        run_chain([ops.ToTensor(), ops.Normalize(UNIT_MEAN, UNIT_STD)], IMAGE), theirs
    )


def test_geometry_follows_the_layout():
    chain = [ops.HwcToChw(), ops.CropMirrorNormalize([7, 13], (0.5, 1), mirror=1, layout="hwc")]
    assert np.array_equal(run_chain(chain, IMAGE), IMAGE[15:22, 40:][:, ::-1])


@pytest.mark.parametrize("dtype", ["float16", "int8", np.int64, "bool"])
def test_cast_converts_without_scaling(dtype):
    result = run_chain([ops.Cast(dtype)], IMAGE)
    assert (result.dtype, distance(result, IMAGE.astype(dtype))) == (dtype, 0)
