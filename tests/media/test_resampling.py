"""The C resize, and the making of only a part of an image, change no byte."""

import cv2
import cykooz_resizer as library
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline_service.media.images import resize
from feedline_service.media.images.orientation import Window
from support.tiers import examples, needs_resize_extension

sizes = st.tuples(st.integers(1, 300), st.integers(1, 300))
FILTERS = {"bilinear": library.FilterType.bilinear, "bicubic": library.FilterType.catmull_rom}


def noise(size, channels=3):
    return np.random.default_rng(size).integers(0, 256, (*size, channels), np.uint8)


def by_the_library(pixels, size, name):
    source = library.ImageData(*pixels.shape[1::-1], library.PixelType.U8x3, pixels.tobytes())
    target = library.ImageData(*size[::-1], library.PixelType.U8x3)
    algorithm = library.ResizeAlg.convolution(FILTERS[name])
    library.Resizer().resize(source, target, library.ResizeOptions(algorithm))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(*size, 3)


@needs_resize_extension
def test_the_extension_is_in_use():
    assert len(resize.FUSED_FILTERS) == 3


@examples(400)
@given(sizes, sizes, st.sampled_from(list(FILTERS)), st.sampled_from([1, -1]))
def test_a_crop_is_resized_where_it_lies_to_the_librarys_bytes(old, new, name, direction):
    crop = noise((old[0] + 3, old[1] + 5))[1:-2, 4:-1][::direction]
    made = resize.Resampler(name, antialias=True).resize(crop, *new)
    np.testing.assert_array_equal(made, by_the_library(crop, new, name))


@examples(400)
@given(sizes, sizes, st.sampled_from([None, 1, 2, 3, 4]))
def test_a_plain_resize_gives_opencvs_bytes(old, new, factor):
    height, width = (new[0] * factor, new[1] * factor) if factor else old
    crop = noise((height + 3, width + 5))[1:-2, 4:-1]
    made = resize.Resampler("bilinear", antialias=False).resize(crop, *new)
    np.testing.assert_array_equal(made, cv2.resize(crop, new[::-1]))


@pytest.mark.parametrize("name", FILTERS)
def test_a_camera_photo_becomes_a_thumbnail(name):
    photo = noise((3000, 4000))
    made = resize.Resampler(name, antialias=True).resize(photo, 9, 13)
    np.testing.assert_array_equal(made, by_the_library(photo, (9, 13), name))


@examples(400)
@given(
    sizes,
    sizes,
    st.sampled_from(["bilinear", "bicubic", "nearest", "area", "auto"]),
    st.booleans(),
    st.sampled_from([1, 3]),
    st.data(),
)
def test_a_part_needs_only_its_window(old, new, name, antialias, channels, data):
    top, left = (data.draw(st.integers(0, length - 1)) for length in new)
    height, width = (data.draw(st.integers(1, room)) for room in (new[0] - top, new[1] - left))
    part, image = Window(top, left, height, width), noise(old, channels)
    resampler = resize.Resampler(name, antialias)
    needed = resampler.needed_window(old, new, part).of(image).copy()
    np.testing.assert_array_equal(
        resampler.resize_part(needed, old, new, part), part.of(resampler.resize(image, *new))
    )
