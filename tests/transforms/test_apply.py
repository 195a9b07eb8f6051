"""`feedline.apply`: which field a bare value is, and what it leaves of the caller's process."""

import subprocess
import sys

import pytest

import feedline
from feedline import ops
from support.data import frozen, picture

IMAGE, CROP = picture(8, 8), ops.CenterCrop(4)
VIEWS = {"a": [ops.RandomHorizontalFlip(1)], "b": [CROP]}


@pytest.mark.parametrize(
    ("chain", "field"),
    [
        ([ops.Views(VIEWS)], "image"),
        ([ops.Compose([ops.Views(VIEWS)], field="x")], "x"),
        ([ops.Rename({"image": "x"}), ops.Views(VIEWS, field="x")], "image"),
        ([ops.Function(lambda x: x + 1, inputs="x", outputs="y")], "x"),
        ([ops.Constant("n", 1), ops.Rename({"n": "m"}), ops.Select(["m", "image"]), CROP], "image"),
    ],
)
def test_a_bare_value_is_the_first_field_that_the_chain_reads(chain, field):
    assert frozen(feedline.apply(chain, IMAGE)) == frozen(feedline.apply(chain, {field: IMAGE}))


CALLER = """
import io, os, warnings, cv2, feedline
from PIL import Image, ImageFile, PngImagePlugin
from feedline import ops

def settings():
    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK
    return pillow, cv2.getNumThreads(), cv2.ipp.useIPP(), dict(os.environ)

before = settings()
Image.new("RGB", (9, 9)).save(file := io.BytesIO(), "PNG", icc_profile=bytes(2 << 20))
feedline.apply([ops.Decode(), ops.Resize(4, "bicubic", antialias=False)], file.getvalue())
assert settings() == before, settings()[:3]
"""


@pytest.mark.full
def test_the_callers_libraries_keep_their_settings():
    subprocess.run([sys.executable, "-c", CALLER], check=True)
