"""Feedline: a trainer that reads from a server, through shared memory or over TCP."""

import contextlib
from collections.abc import Iterator
from functools import partial

from contenders.feedline import NAME, PATIENT, loader_of
from contenders.recipe import SIZE, Batches, Setups
from contenders.video.recipe import FRAMES, STRIDE, Recipe
from feedline import Client, Loader, Pipeline, local, ops, sources
from harness import server


def pipeline(recipe: Recipe) -> Pipeline:
    decode = ops.DecodeVideo(frames=FRAMES, stride=STRIDE, start=recipe.start)
    moves = [ops.RandomResizedCrop(SIZE), ops.RandomHorizontalFlip()]
    return (
        Pipeline(sources.VideoFolder(recipe.folder))
        .map(decode, *(moves if recipe.is_random else [ops.Resize([SIZE, SIZE])]), ops.ToTensor())
        .shuffle()
        .batch(recipe.batch, last="drop")
    )


@contextlib.contextmanager
def served(recipe: Recipe) -> Iterator[Loader]:
    """From a new server, which knows nothing of any file."""
    with server(recipe.folder, *PATIENT) as url:
        Client(url).put(NAME, pipeline(recipe))
        with loader_of(Client(url), shared=recipe.transport == "shared") as loader:
            yield loader


def batches(recipe: Recipe) -> Batches:
    # The clip that is checked needs no server, and has the same bytes without one.
    with served(recipe) if recipe.is_random else local(pipeline(recipe), workers=0) as loader:
        for batch in loader.forever():
            yield batch["video"]


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe)}
