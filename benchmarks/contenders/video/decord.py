"""decord in a DataLoader. It can resize only whole frames, so the crop is left to others."""

from decord import VideoReader

from contenders.recipe import Setups
from contenders.video import loading
from contenders.video.recipe import Recipe


def read(recipe: Recipe, threads: int, file: str) -> loading.Frames:
    reader = VideoReader(file, num_threads=threads)
    return loading.cropped(recipe, reader.get_batch(recipe.frames_among(len(reader))).asnumpy())


def setups(recipe: Recipe) -> Setups:
    return loading.layouts(recipe, read)
