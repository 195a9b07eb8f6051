"""MindSpore's dataset engine."""

from functools import partial

from mindspore import dataset as ds
from mindspore.dataset import vision

from contenders.recipe import MEAN, SHORTER_SIDE, SIZE, STD, Batches, Recipe, Setups
from harness import CORES


def steps(recipe: Recipe, kernel: vision.Inter, pillow: bool) -> list:
    if recipe.kind == "validate":
        resize = vision.Resize(SHORTER_SIDE, kernel)
        return [vision.Decode(to_pil=pillow), resize, vision.CenterCrop(SIZE)]
    if pillow:
        crop = [vision.Decode(to_pil=True), vision.RandomResizedCrop(SIZE, interpolation=kernel)]
    else:
        crop = [vision.RandomCropDecodeResize(SIZE, interpolation=kernel)]
    return [*crop, vision.RandomHorizontalFlip()]


def batches(recipe: Recipe, kernel: vision.Inter, workers: int, pillow: bool = False) -> Batches:
    rows = ds.ImageFolderDataset(recipe.folder, shuffle=recipe.shuffle, num_parallel_workers=1)
    # Pillow releases the interpreter's lock while it works, so threads serve there too.
    rows = rows.map(steps(recipe, kernel, pillow), "image", num_parallel_workers=workers)
    finish = [vision.HWC2CHW(), vision.Normalize(MEAN, STD, is_hwc=False)]
    rows = rows.map(finish, "image", num_parallel_workers=1)
    rows = rows.repeat().batch(recipe.batch, num_parallel_workers=1)
    iterator = rows.create_tuple_iterator(num_epochs=1, output_numpy=True, do_copy=False)
    try:
        for images, _ in iterator:
            yield images
    finally:
        iterator.stop()


def setups(recipe: Recipe) -> Setups:
    if not recipe.antialias:
        return {"": partial(batches, recipe, vision.Inter.BILINEAR, CORES)}
    # Its own bilinear filter cannot antialias. Its area filter does, and is the cheapest that does.
    return {
        "area filter": partial(batches, recipe, vision.Inter.AREA, CORES),
        "Pillow": partial(batches, recipe, vision.Inter.BILINEAR, CORES, pillow=True),
    }
