"""PyTorch's DataLoader. Pixels travel as uint8 and the trainer normalises them, as in timm."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from contenders import by_hand
from contenders.recipe import (
    MEAN,
    SHORTER_SIDE,
    SIZE,
    SMALL_PADDING,
    SMALL_SIZE,
    STD,
    Batches,
    Recipe,
    Setups,
)
from harness import CORES

torch.set_num_threads(1)


class Samples(torch.utils.data.Dataset):
    def __init__(self, stored: Sequence, steps: list[Callable]) -> None:
        self.stored, self.transform = stored, transforms.Compose(steps)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.stored[index]), index


def endless_order(count: int, shuffle: bool) -> Iterator[int]:
    """So that the workers never wait at the end of an epoch."""
    while True:
        yield from torch.randperm(count).tolist() if shuffle else range(count)


def normalised_at_once(images: np.ndarray) -> np.ndarray:
    mean, std = torch.tensor([MEAN, STD]).view(2, 3, 1, 1)
    return torch.from_numpy(images).float().sub_(mean).div_(std).numpy()


def batches(recipe: Recipe, steps: list[Callable]) -> Batches:
    small = recipe.kind == "small"
    stored = np.load(Path(recipe.folder, "image.npy")) if small else recipe.files()
    order = endless_order(len(stored), recipe.shuffle)
    finish = normalised_at_once if small else by_hand.normalised
    for images, _ in torch.utils.data.DataLoader(
        Samples(stored, steps), recipe.batch, sampler=order, num_workers=CORES
    ):
        yield finish(images.numpy())


def setups(recipe: Recipe) -> Setups:
    to_planes = [by_hand.planes, torch.from_numpy]
    if recipe.kind == "small":
        steps = [
            transforms.RandomCrop(SMALL_SIZE, SMALL_PADDING),
            transforms.RandomHorizontalFlip(),
        ]
        ways = {
            "torchvision on tensors": [*to_planes, *steps],
            "torchvision on Pillow": [Image.fromarray, *steps, np.asarray, *to_planes],
        }
    else:
        if recipe.kind == "train":
            crop = v2.RandomResizedCrop(SIZE, antialias=recipe.antialias)
            # Flipping planes is far quicker than flipping the decoder's channels-last layout.
            steps = [crop, torch.Tensor.contiguous, v2.RandomHorizontalFlip()]
        else:
            steps = [v2.Resize(SHORTER_SIDE, antialias=recipe.antialias), v2.CenterCrop(SIZE)]
        library, sample = by_hand.library_for(recipe)
        ways = {
            library: [partial(sample, recipe), *to_planes],
            "torchvision v2": [partial(decode_image, mode=ImageReadMode.RGB), *steps],
        }
    return {name: partial(batches, recipe, steps) for name, steps in ways.items()}
