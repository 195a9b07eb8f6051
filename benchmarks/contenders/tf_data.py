"""tf.data, with its own `cache()` after decoding where the recipe asks for a cache.

Batches keep TensorFlow's layout, with channels last in memory, which spares it a transposition.
"""

from functools import partial

import numpy as np
import tensorflow as tf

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


def window(recipe: Recipe, shape: tf.Tensor) -> tf.Tensor:
    """Top, left, height and width."""
    if recipe.kind == "validate":
        side = tf.reduce_min(shape[:2]) * SIZE // SHORTER_SIDE
        return tf.concat([(shape[:2] - side) // 2, [side, side]], 0)
    start, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=RATIO,
        area_range=SCALE,
        max_attempts=TRIES,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([start[:2], size[:2]], 0)


def sample(recipe: Recipe, stored: tf.Tensor) -> tf.Tensor:
    """From cached pixels or a file's name, to float32."""
    if recipe.cache:
        top, left, height, width = tf.unstack(window(recipe, tf.shape(stored)), 4)
        image = tf.slice(stored, [top, left, 0], [height, width, 3])
    else:
        file = tf.io.read_file(stored)
        crop = window(recipe, tf.image.extract_jpeg_shape(file))
        image = tf.image.decode_and_crop_jpeg(file, crop, channels=3)
    image = tf.image.resize(image, [SIZE, SIZE], antialias=recipe.antialias)
    return tf.image.random_flip_left_right(image) if recipe.kind == "train" else image


def normalised(images: tf.Tensor) -> tf.Tensor:
    # Whole images of constants, since broadcasting three channels is slow.
    mean, scale = (
        np.tile(np.float32(each), (SIZE, SIZE, 1)) for each in (MEAN, np.reciprocal(STD))
    )
    return (images - mean) * scale


def dataset(recipe: Recipe, calls: int, finish=normalised) -> tf.data.Dataset:
    rows = tf.data.Dataset.from_tensor_slices(files := recipe.files())
    if recipe.cache:
        rows = rows.map(lambda name: tf.io.decode_jpeg(tf.io.read_file(name), 3), calls).cache()
    rows = (rows.shuffle(len(files)) if recipe.shuffle else rows).repeat()
    rows = rows.map(
        lambda stored: finish(sample(recipe, stored)), calls, deterministic=not recipe.shuffle
    )
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    return rows.batch(recipe.batch, drop_remainder=True).prefetch(2).with_options(options)


def arrays(rows: tf.data.Dataset) -> Batches:
    for images in rows:
        yield np.from_dlpack(images).transpose(0, 3, 1, 2)  # `.numpy()` would copy.


def setups(recipe: Recipe) -> Setups:
    def batches(calls: int) -> Batches:
        return arrays(dataset(recipe, calls))

    return {
        "autotuned": partial(batches, tf.data.AUTOTUNE),
        f"{2 * CORES} calls at once": partial(batches, 2 * CORES),
    }
