"""torchcodec in a DataLoader. It scans a file's packets to seek exactly, or trusts the header."""

from functools import cache, partial

from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import RandomCrop, Resize

from contenders.recipe import SIZE, Batches, Setups
from contenders.video import loading
from contenders.video.recipe import Recipe


def decoded(recipe: Recipe, threads: int, file: str, *transforms: object) -> loading.Frames:
    decoder = VideoDecoder(
        file,
        dimension_order="NHWC",
        num_ffmpeg_threads=threads,
        seek_mode=recipe.seek_mode,
        transforms=transforms or None,
    )
    return decoder.get_frames_at(recipe.frames_among(len(decoder))).data.numpy()


def read(recipe: Recipe, threads: int, file: str) -> loading.Frames:
    return loading.cropped(recipe, decoded(recipe, threads, file))


@cache
def size_of(file: str) -> tuple[int, int]:
    stream = VideoDecoder(file, seek_mode="approximate").metadata
    return stream.height, stream.width


def read_transformed(recipe: Recipe, threads: int, file: str) -> loading.Frames:
    window = recipe.window_in(*size_of(file))[2:]
    return decoded(recipe, threads, file, RandomCrop(window), Resize((SIZE, SIZE)))


def with_its_transforms(recipe: Recipe) -> Batches:
    """They are given before a file is opened, so a dataset would list its videos' sizes."""
    for file in recipe.files():
        size_of(file)
    yield from loading.batches(recipe, read_transformed)


def setups(recipe: Recipe) -> Setups:
    return loading.layouts(recipe, read) | {"its transforms": partial(with_its_transforms, recipe)}
