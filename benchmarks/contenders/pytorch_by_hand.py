"""PyTorch's DataLoader on small arrays, with no torchvision transforms."""

from functools import partial

import torch

from contenders import by_hand
from contenders.pytorch import batches
from contenders.recipe import Recipe, Setups


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe, [by_hand.crop_small, by_hand.planes, torch.from_numpy])}
