"""A plugin whose parts hang or hold memory. Each leaves a file named for its process in `marks`."""

import os
import time
from pathlib import Path

import feedline


def _hang(marks):
    Path(marks, str(os.getpid())).touch()
    time.sleep(1000)


@feedline.op(version=1)
def hang_in_op(image, marks: str):
    _hang(marks)


@feedline.op(version=1)
class HangInConstructor:
    def __init__(self, marks: str):
        _hang(marks)

    def __call__(self, image):
        return image


@feedline.source(version=1, fields=["x"])
def hang_in_indexing(marks: str):
    _hang(marks)


@feedline.op(version=1)
class Model:
    """Its mark is there for as long as it is in memory."""

    def __init__(self, marks: str, seconds: float = 0):
        self.mark, self.seconds = Path(marks, str(os.getpid())), seconds
        self.mark.touch()

    def __call__(self, image):
        time.sleep(self.seconds)
        return image

    def __del__(self):
        self.mark.unlink()
