"""A plugin whose ops take their workers down."""

import ctypes
import os
import time

import feedline


@feedline.op(version=1)
def misbehave(image, sample: int, how: str, fuse: str = ""):
    """With a fuse, it does so only once."""
    if image.max() == sample and (not fuse or os.path.exists(fuse)):
        if fuse:
            os.unlink(fuse)
        if how == "hang":
            time.sleep(1000)
        ctypes.string_at(0)
    return image


@feedline.op(version=1)
class CrashAtOnce:
    def __init__(self):
        ctypes.string_at(0)

    def __call__(self, image):
        return image
