"""Feedline with its defaults: a server, and a trainer that reads from it over HTTP."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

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
from feedline import Client, Pipeline, ops, sources
from harness import server

NAME = "bench"
# The clock runs on while a contender is suspended between its turns.
PATIENT = ("--sample-timeout=3600", "--stall-timeout=3600")


def pipeline(recipe: Recipe) -> Pipeline:
    decode, flip = ops.Decode(orientation="ignore"), ops.RandomHorizontalFlip()
    steps = {
        "train": [decode, ops.RandomResizedCrop(SIZE, antialias=recipe.antialias), flip],
        "validate": [
            decode,
            ops.Resize(SHORTER_SIDE, antialias=recipe.antialias),
            ops.CenterCrop(SIZE),
        ],
        "small": [ops.RandomCrop(SMALL_SIZE, padding=SMALL_PADDING), flip],
    }[recipe.kind]
    if recipe.normalise:
        steps += [ops.Normalize(MEAN, STD), ops.HwcToChw()]
    source = sources.Arrays if recipe.kind == "small" else sources.ImageFolder
    plain = Pipeline(source(recipe.folder)).map(steps)
    plain = Pipeline.from_dict(plain.to_dict() | {"cache": recipe.cache})
    return (plain.shuffle() if recipe.shuffle else plain).batch(recipe.batch, last="drop")


@contextlib.contextmanager
def serving(recipe: Recipe, python: Path | str = sys.executable) -> Iterator[str]:
    with server(recipe.folder, *PATIENT, python=python) as url:
        Client(url).put(NAME, pipeline(recipe))
        yield url


def trainer(url: str, seed: int = 0) -> Batches:
    with Client(url).loader(NAME, seed=seed) as loader:
        for batch in loader.forever():
            yield batch["image"]


def batches(recipe: Recipe) -> Batches:
    with serving(recipe) as url:
        yield from trainer(url)


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe)}
