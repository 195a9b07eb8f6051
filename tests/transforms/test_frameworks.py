"""Other frameworks' pipelines, through a real server, against their real outputs."""

import csv
import hashlib
import io

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import feedline
from feedline import Pipeline, ops, sources
from support.data import encode, frozen, picture, reference_data, training

DECODE = ops.Decode(orientation="ignore")
MINDSPORE_NORMALIZE = ops.Normalize(
    255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])
)


def golden(name):
    return np.load(reference_data(f"goldens/{name}.npz"))


@pytest.fixture
def run(client, host):
    def one_batch(*chain, source=None, collate="stack"):
        source = source or sources.ImageFolder(reference_data("goldens/images"))
        (batch,) = client.loader(host(Pipeline(source).map(*chain).batch(100, collate=collate)))
        return batch

    return one_batch


def distance(first, second):
    return np.abs(first.astype(float) - second).max()


@pytest.mark.full
def test_oneflows_validation_pipeline_is_bit_identical(run):
    theirs = golden("oneflow")
    fields = {"image": "encoded", "label": {"key": "class/label", "dtype": "int32", "shape": []}}
    source = sources.OFRecord(reference_data("goldens/ofrecord"), fields)
    resize = ops.Resize(256, "auto", rounding="nearest")
    batch = run(DECODE, resize, ops.CropMirrorNormalize(224, mirror=1, layout="hwc"), source=source)
    assert frozen(batch["image"]) == frozen(theirs["crop_u8"][:, :, ::-1].astype("f4"))
    assert frozen(batch["label"]) == frozen(np.int32([5, 0, 999, 128, 300, -1]))
    normalize = ops.CropMirrorNormalize(
        224, mean=[123.68, 116.779, 103.939], std=[58.393, 57.12, 57.375]
    )
    assert (
        distance(
            run(DECODE, resize, normalize, source=source)["image"][0], theirs["normalized_f32"]
        )
        < 3e-7
    )


@pytest.mark.full
def test_mindspores_chain_is_bit_identical_streamed_eager_and_over_http(run, server, host):
    theirs, resize = golden("mindspore"), ops.Resize([224, 224], antialias=False)
    decoded = run(DECODE, collate="list")["image"]
    assert [hashlib.sha256(each).hexdigest() for each in decoded] == theirs[
        "decoded_sha256"
    ].tolist()
    assert frozen(run(DECODE, resize)["image"]) == frozen(theirs["resized_u8"])

    chain = [DECODE, resize, MINDSPORE_NORMALIZE, ops.HwcToChw()]
    file = reference_data(f"goldens/images/{theirs['names'][0]}")
    name = host(Pipeline(sources.ImageFolder(file.parent)).map(*chain))
    answer = server.request("POST", f"/v1/pipelines/{name}/apply", content=file.read_bytes())
    for result in (
        run(*chain)["image"][0],
        feedline.apply(chain, file),
        safetensors.numpy.load(answer.content)["image"],
    ):
        assert frozen(result) == frozen(theirs["normalized_f32"])


def test_apply_over_http_takes_a_seed_and_names_bad_input(server, host, photos):
    pipeline = training(photos).map(ops.Cast("int32", field="label"), ops.Constant("one", 1))
    path, file = f"/v1/pipelines/{host(pipeline)}/apply", encode(picture(50, 60))
    results = [
        safetensors.numpy.load(server.request("POST", path, content=file, params=q).content)
        for q in ({}, {"seed": 1})
    ]
    assert frozen(results) == [
        frozen({"image": feedline.apply(training(photos), file, seed=seed), "one": np.array(1)})
        for seed in (0, 1)
    ]
    assert frozen(results[0]) != frozen(results[1])
    refusal = server.request("POST", path, content=file[:-99])
    assert (refusal.status_code, "truncated" in refusal.json()["detail"]) == (422, True)


@pytest.mark.full
def test_mindspores_crop_falls_back_when_the_scale_is_above_one(run):
    crop = ops.RandomResizedCrop([64, 128], scale=(2, 2), ratio=(1, 3), antialias=False)
    ours, theirs = run(DECODE, crop)["image"], golden("mindspore_ops")["rrc_fallback_u8"]
    # Of an odd number of spare rows, MindSpore leaves one more above; we leave it below.
    odd = 0
    assert frozen(np.delete(ours, odd, axis=0)) == frozen(np.delete(theirs, odd, axis=0))
    shifted = run(DECODE, ops.Pad([0, 0, 0, 1]), crop)["image"]
    assert frozen(shifted[odd]) == frozen(theirs[odd])


@pytest.mark.full
@pytest.mark.parametrize(
    ("key", "setting", "amount"),
    [
        ("brightness_0_5", "brightness", 0.5),
        ("contrast_0_5", "contrast", 0.5),
        ("saturation_0_5", "saturation", 0.5),
        ("saturation_1_5", "saturation", 1.5),
        ("hue_0_1", "hue", 0.1),
        ("hue_minus_0_1", "hue", -0.1),
    ],
)
def test_mindspores_colour_adjustments(run, tmp_path, key, setting, amount):
    theirs = golden("mindspore_ops")
    np.save(tmp_path / "image.npy", theirs["patch"][None])
    batch = run(ops.ColorJitter(**{setting: (amount, amount)}), source=sources.Arrays(tmp_path))
    assert distance(batch["image"][0], theirs[key]) <= (9 if setting == "hue" else 0)


def test_colour_ops_know_the_channel_order():
    chain, file = (
        [ops.ColorJitter(0.5, 0.5, 0.5, 0.2), ops.RandomLighting(1)],
        encode(picture(9, 9)),
    )
    rgb, bgr = (feedline.apply([ops.Decode(mode), *chain], file) for mode in ("rgb", "bgr"))
    assert np.array_equal(rgb, bgr[..., ::-1])


@pytest.mark.full
def test_lighting_has_imagenets_covariance():
    gray = np.full((1, 1, 3), 128, np.uint8)
    offsets = np.array(
        [feedline.apply([ops.RandomLighting(0.5)], gray, seed=s)[0, 0] - 128.0 for s in range(1500)]
    )
    spreads, axes = np.linalg.eigh(np.cov(offsets.T))
    np.testing.assert_allclose(np.sqrt(spreads[1:]), [0.5 * 4.794, 0.5 * 55.46], rtol=0.07)
    np.testing.assert_allclose(np.abs(axes[:, 2]), [0.5675, 0.5808, 0.5836], atol=0.01)


def test_perspective_pulls_each_corner_inward_within_its_bound():
    white = np.full((100, 200, 3), 255, np.uint8)
    results = [
        feedline.apply([ops.RandomPerspective(0.4, 1, "nearest")], white, seed=s)
        for s in range(200)
    ]
    always, lit = np.min(results, axis=0), np.mean(results) / 255
    assert always[21:78, 41:158].min() == 255
    assert (always[:15].max(), always[:, -30:].max()) == (0, 0)
    assert 0.61 < lit < 0.67  # Each side comes in by a tenth on average.


@pytest.mark.full
@pytest.mark.parametrize(("resize", "crop", "size"), [(256, 224, 75_264), (416, 416, 259_584)])
def test_nv12_has_the_documented_size(run, resize, crop, size):
    batch = run(DECODE, ops.Resize([resize, resize]), ops.CenterCrop(crop), ops.ToNv12())
    assert (batch["image"].shape, batch["image"].dtype) == ((6, size), np.uint8)


@pytest.mark.parametrize(
    ("height", "width", "rows", "stride"), [(32, 48, 32, 48), (33, 35, 34, 48)]
)
def test_nv12_is_full_range_with_u_first(height, width, rows, stride):
    image = picture(height, width)
    image[:2, :2], image[:2, 2:4] = 0, 255
    planes = feedline.apply([ops.ToNv12()], image).reshape(rows * 3 // 2, stride)
    jfif = np.asarray(Image.fromarray(image).convert("YCbCr"))
    assert planes[0, [0, 2]].tolist() == [0, 255]
    assert distance(planes[:height, :width], jfif[..., 0]) <= 1
    blocks = (
        jfif[: height // 2 * 2, : width // 2 * 2, 1:]
        .reshape(height // 2, 2, -1, 2, 2)
        .mean(axis=(1, 3))
    )
    assert (
        distance(
            planes[rows : rows + height // 2, : width // 2 * 2], blocks.reshape(height // 2, -1)
        )
        <= 1.5
    )
    assert not planes[:, width + 1 :].any()


@pytest.mark.full
def test_every_awkward_image_is_served_by_its_content(run):
    folder = reference_data("formats/images")
    rows = list(csv.DictReader(io.StringIO((folder / "expected.tsv").read_text()), delimiter="\t"))
    images = run(ops.Decode(), source=sources.ImageFolder(folder), collate="list")["image"]
    for row, image in zip(sorted(rows, key=lambda row: row["file"]), images, strict=True):
        assert image.shape[:2] == (int(row["height"]), int(row["width"])), row["file"]
        assert abs(image[..., 0].mean() - float(row["mean_r"])) <= float(row["tolerance"])
