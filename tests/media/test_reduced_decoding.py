"""Decoding at a reduced size, and decoding only what a crop after a resize keeps."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline
from feedline import Pipeline, ops, sources
from feedline_service.media.images import jpeg
from feedline_service.media.images.orientation import Window
from feedline_service.transforms.planner import plain_plan
from support.chains import run_chain
from support.data import encode, picture
from support.tiers import needs_jpeg_extension

REDUCED = ops.Decode(reduced=True)
LARGE = encode(picture(603, 805), quality=90)


@pytest.fixture
def decoded(monkeypatch):
    """The shape of each window that is decoded."""
    shapes, decode_window = [], jpeg.Jpeg.decode_window

    def spy(self, window):
        shapes.append(window[2:])
        return decode_window(self, window)

    monkeypatch.setattr(jpeg.Jpeg, "decode_window", spy)
    return shapes


@needs_jpeg_extension
def test_the_extension_decodes_any_reduced_window_as_opencv_does():
    rng = np.random.default_rng(0)
    for seed in range(300):
        image = Image.fromarray(picture(*rng.integers(1, 200, 2), seed))
        options = {"subsampling": seed % 3, "restart_marker_blocks": int(rng.choice([0, 3]))}
        file = encode(image, **options) if seed % 7 else encode(image.convert("L"))
        mode, scale = str(rng.choice(["rgb", "bgr", "gray"])), int(rng.choice([2, 4, 8]))
        whole = jpeg.Jpeg(file, mode, upright=False).reduced(scale).decode()
        for _ in range(6):
            top, left = (int(rng.integers(side)) for side in whole.shape[:2])
            room = whole.shape[0] - top, whole.shape[1] - left
            window = Window(top, left, *(int(rng.integers(side)) + 1 for side in room))
            pixels = np.empty_like(window.of(whole))
            assert jpeg.decode_region(file, mode, *window, pixels, scale)
            assert np.array_equal(pixels, window.of(whole)), (seed, window)


@pytest.mark.parametrize(
    ("rest", "shape"),
    [
        ([ops.Resize([75, 100])], (75, 101)),
        ([ops.Resize([76, 100])], (151, 201)),
        ([ops.Resize([75, 202])], (302, 403)),
        ([ops.Resize(400)], (603, 805)),
        ([ops.CenterCrop(400), ops.Resize(100)], (100, 100)),
        ([ops.CenterCrop(400), ops.Resize(101)], (200, 200)),
    ],
)
def test_it_decodes_at_the_smallest_size_that_need_not_be_enlarged(rest, shape, decoded):
    result = run_chain([REDUCED, *rest], LARGE)
    assert decoded == [shape]
    assert result.shape == run_chain([ops.Decode(), *rest], LARGE).shape


def test_it_gives_the_pixels_of_pillows_draft_mode():
    image = Image.open(io.BytesIO(file := encode(picture(320, 480), quality=90)))
    image.draft("RGB", (120, 80))
    assert np.array_equal(run_chain([REDUCED, ops.Resize(80)], file), np.asarray(image))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_move_little_whichever_way_the_photo_is_turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encode(picture(603, 805), quality=90, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    for seed in range(6):
        crop = ops.RandomResizedCrop(64)
        exact = run_chain([ops.Compose([]), crop], upright, seed)
        moved = np.abs(run_chain([REDUCED, crop], file, seed).astype(int) - exact)
        assert 0 < moved.mean() < 2.5
        assert moved.max() <= 12


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_crop_on_the_blocks_edges_does_not_shift(orientation):
    """One white block, in a picture whose sides are no multiple of the scale."""
    pixels, exif = np.zeros((43, 61), np.uint8), Image.Exif()
    pixels[16:24, 32:40], exif[0x0112] = 255, orientation
    image = jpeg.Jpeg(encode(pixels, quality=100, exif=exif), "gray", upright=True)
    rows, columns, _ = np.nonzero(image.decode() > 128)
    window = image.reduced_window(Window(int(rows[0]), int(columns[0]), 8, 8), 8)
    assert image.reduced(8).decode_window(window).tolist() == [[[255]]]


@pytest.mark.parametrize("progressive", [False, True])
def test_the_bytes_depend_on_neither_the_planner_nor_the_extension(progressive, monkeypatch):
    file = encode(picture(403, 505), progressive=progressive)
    chains = [[ops.RandomResizedCrop(40)], [ops.Resize(45), ops.CenterCrop(30)]]
    planned = [run_chain([REDUCED, *rest], file) for rest in chains]
    monkeypatch.setattr(jpeg, "CAN_DECODE_REGIONS", False)
    for rest, expected in zip(chains, planned, strict=True):
        assert np.array_equal(run_chain([REDUCED, *rest], file, planner=plain_plan), expected)


def test_with_no_resize_it_changes_nothing_and_says_so():
    with pytest.warns(UserWarning, match="reduced has no effect on decode"):
        result = feedline.apply([REDUCED, ops.CenterCrop(50)], LARGE)
    assert np.array_equal(result, run_chain([ops.Decode(), ops.CenterCrop(50)], LARGE))


def test_it_is_part_of_the_fingerprint(client, host, photos):
    names = [
        host(Pipeline(sources.ImageFolder(photos)).map(decode, ops.Resize([8, 8])))
        for decode in (ops.Decode(), ops.Decode(reduced=False), REDUCED)
    ]
    plain, spelled_out, reduced = (client.describe(name)["fingerprint"] for name in names)
    assert plain == spelled_out != reduced


@pytest.mark.parametrize("antialias", [True, False])
def test_a_centre_crop_after_a_resize_decodes_little_more_than_it_keeps(antialias, decoded):
    chain = [ops.Decode(), ops.Resize(256, antialias=antialias), ops.CenterCrop(224)]
    assert np.array_equal(run_chain(chain, LARGE), run_chain(chain, LARGE, planner=plain_plan))
    (shape,) = decoded
    assert max(shape) < 603 * 224 / 256 + 12
