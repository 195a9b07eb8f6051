"""The same bytes, however they are made."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import feedline
from feedline import Pipeline, ops, sources
from support.data import by_id, encode, frozen, picture, record, reference_data, training, write
from support.servers import Server
from support.tiers import full, needs_jpeg_extension

NO_EXTENSION = """import sys
for name in ("_jpeg_region", "_resample", "_gather"):
    sys.modules[f"feedline_service.media.images.{name}"] = None
"""
NO_SIMD = "import sys; sys.modules['cykooz_resizer'] = None"
NO_REWRITES = "from feedline_service.transforms import planner; planner.REWRITES = ()"


@pytest.fixture(scope="module", params=["made", full("imagenet")])
def pipeline(request, photos):
    if request.param == "made":
        return training(photos)
    return training(reference_data("imagenet"), size=224, batch=32)


@pytest.fixture(scope="module")
def expected(pipeline, client, host):
    return record(client.loader(host(pipeline)))


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [{"workers": 1}, {"workers": 5}, {"prelude": NO_REWRITES}],
    ids=["1 worker", "5 workers", "no rewrites"],
)
def test_an_epoch_is_the_same_however_the_server_works(pipeline, expected, roots, settings):
    with Server(roots=roots, **settings) as other:
        other.client.put("train", pipeline)
        assert record(other.client.loader("train")) == expected


@pytest.mark.full
@needs_jpeg_extension
def test_an_epoch_is_the_same_without_the_c_extension(pipeline, expected, roots, client, host):
    with Server(roots=roots, prelude=NO_EXTENSION) as other:
        assert "libjpeg" in other.client.info()["fast_paths"]["cropped_jpeg_decoding"]["advice"]
        assert "cropped_jpeg_decoding is off" in other.log
        fingerprint = other.client.put("train", pipeline)["fingerprint"]
        assert fingerprint == client.describe(host(pipeline))["fingerprint"]
        assert record(other.client.loader("train")) == expected


@pytest.mark.full
def test_an_epoch_is_the_same_with_no_server(pipeline, expected):
    with feedline.local(pipeline, workers=2) as loader:
        assert record(loader) == expected


def test_client_and_server_normalise_alike(pipeline, expected, server, host):
    name = host(pipeline)
    for _, step, _, _, fields in expected:
        finished = safetensors.numpy.load(
            server.get(f"/v1/pipelines/{name}/batches/{step}").content
        )
        assert frozen(finished["image"]) == fields["image"]


@pytest.mark.full
def test_the_fingerprint_tells_resizers_apart(photos, roots, client, host):
    if not client.info()["fast_paths"]["simd_resize"]["enabled"]:
        pytest.skip("cykooz.resizer is not installed")
    name = host(training(photos))
    with Server(roots=roots, prelude=NO_SIMD) as other:
        theirs = other.client.put("train", training(photos))["fingerprint"].split("-")
        ours = client.describe(name)["fingerprint"].split("-")
        assert (theirs[:2] == ours[:2], theirs[2] == ours[2]) == (True, False)
        loader = other.client.loader("train")
        with pytest.warns(UserWarning, match="other kernels"):
            loader.load_state_dict(client.loader(name).state_dict())
        for slow, fast in zip(loader, client.loader(name), strict=True):
            np.testing.assert_allclose(slow["image"], fast["image"], atol=2.01 / 57)


def test_a_sample_depends_on_neither_batch_size_nor_world_size(photos, client, host):
    name = host(training(photos))
    alone = by_id(client.loader(name))
    assert sorted(alone) == list(range(37))
    for batch_size, world_size in [(1, 1), (5, 3), (64, 2)]:
        options = {"batch_size": batch_size, "world_size": world_size}
        assert by_id(*(client.loader(name, rank=r, **options) for r in range(world_size))) == alone


def test_copies_epochs_and_seeds_all_get_their_own_crops(tmp_path, client, host):
    first = write(tmp_path / "0.jpg", encode(picture(300, 400)))
    for number in range(1, 64):
        shutil.copy(first, tmp_path / f"{number}.jpg")
    name = host(training(tmp_path))
    runs = [by_id(client.loader(name, seed=s, epoch=e)) for s, e in [(0, 0), (0, 1), (1, 0)]]
    assert len({sample["image"] for run in runs for sample in run.values()}) == 3 * 64


def test_two_pipelines_stream_at_once_and_never_mix(photos, client, host):
    validation = Pipeline(sources.ImageFolder(photos)).map(ops.Decode(), ops.Resize([20, 28]))
    names = [host(training(photos)), host(validation.batch(5))]

    def three_epochs(name):
        loader = client.loader(name)
        return [record(loader) for _ in range(3)]

    apart = [three_epochs(name) for name in names]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(three_epochs, names * 2)) == apart * 2
    assert [run[0][0][4]["image"][:2] for run in apart] == [
        ("float32", (8, 3, 32, 32)),
        ("uint8", (5, 20, 28, 3)),
    ]
