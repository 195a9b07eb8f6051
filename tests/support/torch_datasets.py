"""Datasets as users of PyTorch write them. A server can load this module as a plugin."""

import enum
import os
import random
import signal
import time
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

import feedline


class Pair(NamedTuple):
    image: torch.Tensor
    label: int


class Side(enum.Enum):
    LEFT, RIGHT = range(2)


class Opaque:
    def __init__(self, value):
        self.value = value


def _image(n, side=4):
    return torch.arange(3 * side * side, dtype=torch.float32).view(3, side, side) + n


def _features(n):
    from transformers import BatchFeature

    return BatchFeature({"pixel_values": _image(n), "length": n})


def _scene(n):
    from torchvision import tv_tensors

    boxes = tv_tensors.BoundingBoxes([[0, 0, n, n]] * n or torch.zeros(0, 4), **_CANVAS)
    return tv_tensors.Image(_image(n)), {"boxes": boxes, "mask": tv_tensors.Mask(_image(n)[0] > 9)}


_CANVAS = {"format": "XYWH", "canvas_size": (4, 6)}
STACKABLE = {
    "tuple": lambda n: (_image(n), n, n / 3, n % 2 == 0),
    "named": lambda n: Pair(_image(n), n),
    "nested": lambda n: {"a": {"b": _image(n).numpy(), "c": (np.int16(n), f"é{n}")}, 7: b"\0\xff"},
    "ordered": lambda n: OrderedDict(z=n, a=torch.tensor(n)),
    "crops": lambda n: [_image(n, 8), _image(n, 4), _image(n, 2)],
    "dtypes": lambda n: [_image(n).to(each) for each in (torch.bfloat16, torch.cfloat, torch.bool)],
    "views": lambda n: (_image(n).permute(1, 2, 0), _image(n)[1, ::2], torch.zeros(0, 4)),
    "large": lambda n: _image(n, 160),
    "features": _features,
}
ITEMS = STACKABLE | {
    "scene": _scene,
    "odd": lambda n: (None, Side(n % 2), _image(n).shape, np.array(["a", "bc"]), float("inf")),
    "opaque": lambda n: {"thing": Opaque(_image(n))},
}


@feedline.source(version=1)
class Items(Dataset):
    def __init__(self, kind: str, count: int = 7):
        self.kind, self.count = kind, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return ITEMS[self.kind](index)


@feedline.source(version=1)
class Draws(Dataset):
    """Gives its index and each global generator's draw. Those before `quiet` use only torch's.

    With `log`, it writes down each item that it reads.
    """

    def __init__(self, count: int = 22, quiet: int = 0, log: str = ""):
        self.count, self.quiet, self._log = count, quiet, log

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self._log:
            with open(self._log, "a") as log:
                print(index, file=log)
        slow = [random.random(), np.random.rand()] if index >= self.quiet else [0.0, 0.0]
        return index, torch.tensor([torch.rand(()).item(), *slow], dtype=torch.float64)

    def named(self, samples):
        return dict(zip(("ids", "draws"), default_collate(samples), strict=True))


@feedline.source(version=1)
class Faulty(Draws):
    """Fails at item 9. With `once`, which is a file's name, it does so only the first time."""

    def __init__(self, how: str, once: str = "", while_there_is: str = ""):
        super().__init__()
        self._how, self._once, self._while = how, once, while_there_is

    def __getitem__(self, index):
        if index == 9 and not (self._once and Path(self._once).exists()):
            if self._once:
                Path(self._once).touch()
            match self._how:
                case "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "hang":
                    while Path(self._while).exists():
                        time.sleep(0.01)
                case "stop":
                    next(iter(()))
                case "raise":
                    raise KeyError("no such photo")
        return super().__getitem__(index)


class Aware(Dataset):
    opened_by = None

    def __len__(self):
        return 6

    def __getitem__(self, index):
        worker = get_worker_info()
        return [-1] if worker is None else [worker.id, worker.num_workers, self.opened_by]


def open_it(number):
    get_worker_info().dataset.opened_by = 10 + number


def as_lists(samples):
    return tuple(zip(*samples, strict=True))


def untouched(samples):
    return samples


def mixed(samples):
    """Draws from each generator, as MixUp does."""
    ids, draws = default_collate(samples)
    return ids, draws + torch.rand(()) + random.random() + np.random.rand()


def described(value):
    """All that a trainer could notice of a batch, as plain data to compare."""
    if isinstance(value, torch.Tensor):
        facts = value.dtype, value.shape, value.tolist(), vars(value)
    elif isinstance(value, np.ndarray | np.generic):
        facts = value.dtype, value.shape, value.tolist()
    elif isinstance(value, Mapping):
        facts = [(key, described(member)) for key, member in value.items()]
    elif isinstance(value, list | tuple):
        facts = list(map(described, value))
    else:
        facts = described(vars(value)) if isinstance(value, Opaque) else value
    return type(value), facts


def rows(batches):
    """The batches of `Draws`, as lists."""
    return [(ids.tolist(), draws.tolist()) for ids, draws in batches]


def ids_of(batches):
    return [index for ids, _ in batches for index in list(map(int, ids))]
