"""A plain loop, whose output the others' is held to. It is never timed."""

import random
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from contenders import by_hand
from contenders.recipe import MEAN, STD, Batches, Recipe, Setups


def batches(recipe: Recipe) -> Batches:
    random.seed(0)
    if recipe.kind == "small":
        images = map(by_hand.crop_small, cycle(np.load(Path(recipe.folder, "image.npy"))))
    else:
        images = map(partial(by_hand.library_for(recipe)[1], recipe), cycle(recipe.files()))
    while True:
        batch = np.stack(list(islice(images, recipe.batch)))
        if recipe.normalise:
            batch = ((batch - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
        yield batch


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe)}
