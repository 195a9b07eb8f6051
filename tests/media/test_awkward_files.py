"""Files whose depth, orientation or metadata is out of the ordinary."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from feedline import ops
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.images.decode import open_image
from support.chains import run_chain
from support.data import encode, picture
from support.tiffs import tiff

PIXELS = picture(24, 40)
RAMP = np.tile(np.linspace(0, 1, 64), (4, 1))


def decoded(file, *arguments):
    return run_chain([ops.Decode(*arguments)], file)


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("WEBP", {"lossless": True}),
        ("AVIF", {"speed": 10}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_orientation_is_applied_or_ignored_in_every_format(format, options, tag):
    stored = Image.open(io.BytesIO(encode(PIXELS, format, **options))).convert("RGB")
    file = encode(PIXELS, format, exif=tagged(tag), **options)
    np.testing.assert_array_equal(decoded(file, "rgb", "ignore"), stored)
    stored.getexif()[0x0112] = tag
    np.testing.assert_array_equal(decoded(file), ImageOps.exif_transpose(stored))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_no_damage_to_exif_makes_a_picture_bad(format):
    exif = Image.Exif()
    exif[0x010F], exif[0x8769] = "a maker", {0x9003: "2020:01:01 00:00:00"}
    block = exif.tobytes()[6:]
    file = encode(PIXELS, format, exif=exif.tobytes())
    expected, start = np.asarray(Image.open(io.BytesIO(file))), file.index(block)
    for place in range(start, start + len(block), 2):
        damaged = file[:place] + b"\xff\xfe" + file[place + 2 : start + len(block)]
        damaged = damaged[: start + len(block)] + file[start + len(block) :]
        np.testing.assert_array_equal(decoded(damaged), expected)


@pytest.mark.parametrize("directory", [0x8769, 0x8825, 0xA005])
def test_a_tiff_whose_exif_points_nowhere_decodes(directory):
    file = encode(PIXELS, "TIFF", tiffinfo={0xC000: 99_999})
    file = file.replace(struct.pack("<HH", 0xC000, 4), struct.pack("<HH", directory, 4), 1)
    np.testing.assert_array_equal(decoded(file), PIXELS)


def test_a_png_with_megabytes_of_metadata_decodes_upright_and_is_bad_when_cut():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", "<li/>" * 500_000, zip=True)
    texts.add_text("Comment", "a" * 2_000_000, zip=True)
    for options in ({"pnginfo": texts}, {"icc_profile": bytes(3_000_000)}):
        file = encode(PIXELS, "PNG", exif=tagged(6), **options)
        np.testing.assert_array_equal(decoded(file), np.rot90(PIXELS, -1))
        with pytest.raises(BadSampleError, match="truncated"):
            decoded(file[:-500])


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF"])
def test_megabytes_of_profile_change_nothing_in_other_formats(format):
    file = encode(PIXELS, format, icc_profile=bytes(3_000_000))
    np.testing.assert_array_equal(decoded(file), decoded(encode(PIXELS, format)))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.float32(RAMP), "floats from 0 to 1"),
        (np.float32(300 + 4000 * RAMP), "floats from 300 to 4300"),
        (np.float32(np.where(RAMP > 0.5, np.nan, 200 * RAMP)), "floats from nan"),
        (np.int32(255 * RAMP), "32-bit numbers from 0 to 255"),
        (np.int32(10**5 * RAMP), "32-bit numbers from 0 to 100000"),
        (np.int16(30_000 * RAMP - 1000), "signed.* from -1000"),
        (np.float32(np.dstack([RAMP] * 3)), "float or 32-bit colour"),
    ],
)
def test_a_tiff_whose_picture_8_bits_would_lose_is_bad(values, words):
    with pytest.raises(BadSampleError, match=words):
        decoded(cv2.imencode(".tiff", values)[1].tobytes())


@pytest.mark.parametrize(
    ("values", "layout", "words"),
    [
        (np.uint16(60_000 * RAMP), {"white_is_zero": True}, "a negative"),
        (np.float32(255 * RAMP), {"white_is_zero": True}, "a negative"),
        (np.int8(200 * RAMP - 100), {}, "signed.* from -100 to 100"),
        (np.int16(30_000 * RAMP).astype(">i2"), {"compressed": True}, "big-endian"),
        (np.uint16(PIXELS) * 256, {"planar": True}, "separate planes"),
        (np.uint8(255 * RAMP), {"planar": True, "white_is_zero": True}, "separate planes"),
    ],
)
def test_a_tiff_that_pillow_would_misread_is_bad(values, layout, words):
    with pytest.raises(BadSampleError, match=words):
        decoded(tiff(values, **layout))


def test_the_like_tiffs_that_pillow_reads_well_decode():
    deep, grey = np.uint16(PIXELS) * 256, PIXELS[..., :1]
    for file in (tiff(PIXELS, planar=True), tiff(deep, planar=True, compressed=True)):
        np.testing.assert_array_equal(decoded(file), PIXELS)
    for file in (
        tiff(255 - grey, white_is_zero=True),
        tiff(deep[..., 0].astype(">u2"), compressed=True),
        tiff(grey.astype(">f4")),
        tiff(np.float32(grey), planar=True),
    ):
        np.testing.assert_array_equal(decoded(file, "gray"), grey)


@pytest.mark.parametrize(
    ("dtype", "unit", "suffix"),
    [("f4", 1, ".tiff"), ("i4", 256, ".tiff"), ("u2", 256, ".tiff"), ("u2", 256, ".pgm")],
)
def test_a_deep_file_on_a_known_scale_keeps_its_picture(dtype, unit, suffix):
    levels = np.floor(255 * RAMP)
    file = cv2.imencode(suffix, ((levels + 0.25) * unit).astype(dtype))[1].tobytes()
    np.testing.assert_array_equal(decoded(file, "gray")[..., 0], levels)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "GIF"])
def test_what_a_user_sets_in_pillow_is_kept_and_decides_nothing(monkeypatch, format):
    file = encode(PIXELS, format)
    expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    np.testing.assert_array_equal(decoded(file), expected)
    with pytest.raises(BadSampleError, match="truncated"):
        decoded(file[:-300])
    with pytest.raises(BadSampleError, match="--max-pixels"):
        open_image(file, "rgb", Limits(max_pixels=100), upright=True)
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (10, True)
