"""Grain, in threads or in processes."""

import contextlib
from functools import partial

import grain
import numpy as np
from absl import flags

from contenders import by_hand
from contenders.recipe import Batches, Recipe, Setups
from harness import CORES

flags.FLAGS.mark_as_parsed()


def sample(recipe: Recipe, file: str) -> np.ndarray:
    return by_hand.planes(by_hand.library_for(recipe)[1](recipe, file))


def samples(recipe: Recipe) -> grain.MapDataset:
    files = grain.MapDataset.source(recipe.files())
    return (files.shuffle(0) if recipe.shuffle else files).repeat().map(partial(sample, recipe))


def in_threads(recipe: Recipe) -> Batches:
    rows = samples(recipe).batch(recipe.batch).map(by_hand.normalised)
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES)
    with contextlib.closing(iter(rows.to_iter_dataset(options))) as iterator:
        yield from iterator


def in_processes(recipe: Recipe) -> Batches:
    """Pixels travel as uint8, and the trainer normalises them."""
    rows = samples(recipe).batch(recipe.batch)
    rows = rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    options = grain.MultiprocessingOptions(num_workers=CORES, per_worker_buffer_size=2)
    with contextlib.closing(iter(rows.mp_prefetch(options))) as iterator:
        yield from map(by_hand.normalised, iterator)


def setups(recipe: Recipe) -> Setups:
    library = by_hand.library_for(recipe)[0]
    return {
        f"{library}, threads": partial(in_threads, recipe),
        f"{library}, processes": partial(in_processes, recipe),
    }
