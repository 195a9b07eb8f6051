"""DALI with no GPU."""

from functools import partial

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from contenders.recipe import (
    MEAN,
    RATIO,
    SCALE,
    SHORTER_SIDE,
    SIZE,
    STD,
    TRIES,
    Batches,
    Recipe,
    Setups,
)
from harness import CORES


@pipeline_def(device_id=None)
def graph(recipe: Recipe, centre_only: bool):
    files, labels = fn.readers.file(file_root=recipe.folder, shuffle_after_epoch=recipe.shuffle)
    size = {"size": [SIZE, SIZE]}
    if recipe.kind == "train":
        images = fn.decoders.image_random_crop(
            files,
            random_area=SCALE,
            random_aspect_ratio=RATIO,
            num_attempts=TRIES,
            adjust_orientation=False,
        )
    elif centre_only:
        shape = fn.peek_image_shape(files, dtype=types.FLOAT, adjust_orientation=False)
        side = fn.reductions.min(shape[:2]) * (SIZE / SHORTER_SIDE)
        images = fn.decoders.image_crop(files, crop_h=side, crop_w=side, adjust_orientation=False)
    else:
        images = fn.decoders.image(files, adjust_orientation=False)
        size = {"resize_shorter": SHORTER_SIDE}
    images = fn.crop_mirror_normalize(
        fn.resize(images, interp_type=types.INTERP_LINEAR, antialias=recipe.antialias, **size),
        crop=[SIZE, SIZE],
        mirror=fn.random.coin_flip() if recipe.kind == "train" else 0,
        mean=MEAN,
        std=STD,
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, labels


def batches(recipe: Recipe, centre_only: bool = False, **options: object) -> Batches:
    pipeline = graph(recipe, centre_only, batch_size=recipe.batch, num_threads=CORES, **options)
    pipeline.build()
    while True:
        yield np.asarray(pipeline.run()[0].as_tensor())


def setups(recipe: Recipe) -> Setups:
    ways = {
        "dynamic executor": partial(batches, recipe, exec_dynamic=True),
        "static executor": partial(batches, recipe, exec_dynamic=False),
    }
    if recipe.kind == "validate":
        return {
            "decodes all": ways["dynamic executor"],
            **{
                f"decodes the centre, {name}": partial(way, centre_only=True)
                for name, way in ways.items()
            },
        }
    return ways
