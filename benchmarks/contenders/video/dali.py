"""DALI with no GPU, where it decodes only VP8, VP9 and MJPEG. It is told each video's length."""

import random
import tempfile
from collections.abc import Callable
from functools import partial

import av
import numpy as np
from nvidia.dali import fn, pipeline_def, types

from contenders.recipe import RATIO, SCALE, SIZE, TRIES, Batches, Setups
from contenders.video.pyav import count_in
from contenders.video.recipe import FRAMES, SPAN, STRIDE, Recipe
from harness import CORES

LISTED_CLIPS = 256
CLIP = {"sequence_length": FRAMES, "stride": STRIDE, "pad_mode": "edge", "device": "cpu"}
Draw = Callable[[], tuple[str, list[int]]]


def from_reader(draw: Draw, scratch: str):
    """It reads on one thread. Left to itself it would take a file's clips one after another."""
    with open(f"{scratch}/clips", "w") as lines:
        for file, frames in (draw() for _ in range(LISTED_CLIPS)):
            print(file, 0, frames[0], frames[-1] + 1, file=lines)
    return fn.experimental.readers.video(
        file_list=lines.name, file_list_format="frames", step=SPAN, **CLIP
    )[0]


def from_decoder(draw: Draw, _: str):
    def sample(_: object) -> tuple[np.ndarray, np.ndarray]:
        file, frames = draw()
        return np.fromfile(file, np.uint8), np.array(frames[0], np.int32)

    stored, start = fn.external_source(sample, num_outputs=2, batch=False)
    return fn.decoders.video(stored, start_frame=start, **CLIP)


@pipeline_def(device_id=None, num_threads=CORES)
def graph(recipe: Recipe, read: Callable):
    linear = {"size": [SIZE, SIZE], "interp_type": types.INTERP_LINEAR, "antialias": True}
    if recipe.is_random:
        window = {"random_area": SCALE, "random_aspect_ratio": RATIO, "num_attempts": TRIES}
        clips = fn.random_resized_crop(read(), **window, **linear)
    else:
        clips = fn.resize(read(), **linear)
    mirror = fn.random.coin_flip() if recipe.is_random else 0
    return fn.crop_mirror_normalize(clips, mirror=mirror, std=255, output_layout="FCHW")


def batches(recipe: Recipe, read: Callable) -> Batches:
    counts = {}
    for file in recipe.files():
        with av.open(file, metadata_errors="ignore") as container:
            counts[file] = count_in(container)

    def draw() -> tuple[str, list[int]]:
        file = random.choice(list(counts))
        return file, recipe.frames_among(counts[file])

    with tempfile.TemporaryDirectory() as scratch:
        pipeline = graph(recipe, partial(read, draw, scratch), batch_size=recipe.batch)
        pipeline.build()
        while True:
            yield np.asarray(pipeline.run()[0].as_tensor())


def setups(recipe: Recipe) -> Setups:
    return {
        "its decoder": partial(batches, recipe, from_decoder),
        "its reader": partial(batches, recipe, from_reader),
    }
