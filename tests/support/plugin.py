"""Users' own ops and sources, as the shared server loads them."""

import random
import uuid
from typing import Literal

import numpy as np
from PIL import Image

import feedline


@feedline.op(version=3)
def darken(image, by: int = 1, channels: Literal["all", "red"] = "all"):
    """Takes `by` off each level."""
    image[..., slice(None) if channels == "all" else 0] -= by
    return image


@feedline.op
class AddTable:
    def __init__(self, size: int):
        self.table = np.random.rand(size)

    def __call__(self, values):
        return values + self.table


@feedline.op(
    inputs=["image", "label"], outputs={"label": {}, "sums": {"dtype": "int32", "shape": [3]}}
)
def two_to_two(image, label):
    return label + 10, image.sum(axis=(0, 1))


@feedline.op(inputs=[], outputs="draws")
def draw(rng):
    return [random.random(), np.random.rand(), rng.random()]


@feedline.op(inputs=[], outputs="draws")
def draw_with_torch():
    import torch

    return torch.rand(1)


@feedline.op
def explode(image, at: int, unspellable: np.ndarray = None):
    if image.flat[0] == at:
        raise ZeroDivisionError("boom")
    return image


@feedline.source(fields=["image", "label"])
class Squares:
    def __init__(self, count: int = 5):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return Image.new("RGB", (6, 4), (number, random.randrange(256), 0)), number**2


@feedline.source(fields=["image", "label"])
def torchvision_folder(path: str):
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(16), transforms.ToTensor()]
    return datasets.ImageFolder(path, transforms.Compose(steps))


@feedline.source
def shapes(count: int):
    for number in range(count):
        yield shaped_sample(number)


def shaped_sample(number):
    return {
        "boxes": np.full((number % 4, 4), number + 1, np.float32),
        "image": np.full((number + 1, 7 - number % 3, 2 + number % 2), number + 1, np.uint8),
        "fixed": np.full((4, 3), number, np.int32),
        "key": f"é{number}",
        "words": ["w"] * (number % 3),
    }


@feedline.source(fields="token")
def unrepeatable():
    while True:
        yield uuid.uuid4().hex
