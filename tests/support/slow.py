"""A plugin whose op and source take as long as they are told, and note what they make."""

import time

import numpy as np

import feedline


@feedline.op(version=1)
def linger(image, seconds: float):
    time.sleep(seconds)
    return image


@feedline.op(version=1, inputs=["image"], outputs="image")
def note(image, file: str):
    with open(file, "a") as log:
        log.write(f"{image.max()}\n")
    return image


@feedline.source(version=1)
class SlowDisk:
    def __init__(self, seconds: float):
        self.seconds = seconds

    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return {"image": np.full((2, 2, 3), index % 256, np.uint8)}
