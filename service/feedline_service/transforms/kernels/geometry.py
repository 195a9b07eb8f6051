"""Ops that resize, crop and flip. Each draws its parameters and hands them to a Scene."""

import math

import numpy as np

from feedline import ops
from feedline._specs.values import fixed
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Shape
from feedline_service.media.images.orientation import Window
from feedline_service.media.images.resize import Resampler
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.kernels.scene import Scene, add_move
from feedline_service.transforms.kernels.tensor import add_normalize, add_transpose

_CROP_TRIES = 10


def resampler_for(
    op: ops.Resize | ops.RandomResizedCrop | ops.RandomShortestSize | ops.ScaleJitter, chain: Chain
) -> Resampler:
    resampler = Resampler(op.interpolation, op.antialias)
    chain.notes.implementations.add(resampler.implementation)
    return resampler


@kernel(ops.Resize)
def resize(op: ops.Resize, chain: Chain) -> None:
    resampler = resampler_for(op, chain)

    def target(height: int, width: int) -> tuple[int, int]:
        if isinstance(op.size, tuple):
            return op.size
        return fit_shorter_side(height, width, op.size, op.max_size, op.rounding)

    def move(scene: Scene, _: Rng) -> None:
        scene.resize(*target(*scene.size), resampler)

    height, width, _ = chain.image(op.field).height_width_channels
    size: Shape = op.size if isinstance(op.size, tuple) else (None, None)
    add_move(
        chain,
        op.field,
        move,
        target(height, width) if height and width else size,
        resizes=True,
        is_random=False,
    )


def fit_shorter_side(
    height: int, width: int, size: int, max_size: int | None, rounding: str
) -> tuple[int, int]:
    short, long = sorted((height, width))
    # Each rule keeps its library's own order of operations, since one pixel's slip moves them all.
    if rounding == "floor":
        new_short, new_long = size, int(size * long / short)
        if max_size and new_long > max_size:
            new_short, new_long = int(max_size * new_short / new_long), max_size
    else:
        new_short, new_long = size, round(size / (short / long))
        if max_size and new_long > max_size:
            new_short, new_long = round(max_size * (short / long)), max_size
    new_short = max(new_short, 1)
    return (new_short, new_long) if height <= width else (new_long, new_short)


@kernel(ops.CenterCrop)
def center_crop(op: ops.CenterCrop, chain: Chain) -> None:
    height, width = size = fixed(op.size)

    def move(scene: Scene, _: Rng) -> None:
        rows, columns = max(height - scene.size[0], 0), max(width - scene.size[1], 0)
        scene.pad((columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2))
        spare_rows, spare_columns = _spare(scene, size)
        scene.crop(Window(round(spare_rows / 2), round(spare_columns / 2), *size))

    add_move(chain, op.field, move, size, crops=True, on_grids=True, is_random=False)


@kernel(ops.RandomCrop)
def random_crop(op: ops.RandomCrop, chain: Chain) -> None:
    height, width = size = fixed(op.size)

    def move(scene: Scene, rng: Rng) -> None:
        if op.padding:
            scene.pad(fixed(op.padding), fixed(op.fill), op.padding_mode)
        if op.pad_if_needed:
            rows, columns = max(height - scene.size[0], 0), max(width - scene.size[1], 0)
            scene.pad((columns, rows, columns, rows), fixed(op.fill), op.padding_mode)
        spare_rows, spare_columns = _spare(scene, size, "resize first, or set pad_if_needed")
        scene.crop(Window(rng.below(spare_rows + 1), rng.below(spare_columns + 1), *size))

    add_move(chain, op.field, move, size, crops=True, on_grids=True)


def _spare(scene: Scene, size: tuple[int, ...], fix: str = "resize first") -> tuple[int, int]:
    height, width = scene.size
    if height < size[0] or width < size[1]:
        raise BadSampleError(
            f"the image ({height}x{width}) is smaller than the crop ({size[0]}x{size[1]}); {fix}"
        )
    return height - size[0], width - size[1]


@kernel(ops.RandomResizedCrop)
def random_resized_crop(op: ops.RandomResizedCrop, chain: Chain) -> None:
    resampler = resampler_for(op, chain)
    height, width = size = fixed(op.size)

    def move(scene: Scene, rng: Rng) -> None:
        scene.crop(_draw_window(op, *scene.size, rng))
        scene.resize(height, width, resampler)

    add_move(chain, op.field, move, size, resizes=True)


def _draw_window(op: ops.RandomResizedCrop, rows: int, columns: int, rng: Rng) -> Window:
    narrowest, widest = op.ratio
    for _ in range(_CROP_TRIES):
        area = rows * columns * rng.uniform(*op.scale)
        aspect = rng.log_uniform(*op.ratio)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return Window(
                rng.below(rows - height + 1), rng.below(columns - width + 1), height, width
            )
    height, width = rows, columns
    if columns / rows < narrowest:
        height = max(round(columns / narrowest), 1)
    elif columns / rows > widest:
        width = max(round(rows * widest), 1)
    return Window((rows - height) // 2, (columns - width) // 2, height, width)


@kernel(ops.RandomHorizontalFlip, ops.RandomVerticalFlip)
def random_flip(op: ops.RandomHorizontalFlip | ops.RandomVerticalFlip, chain: Chain) -> None:
    axis = 0 if isinstance(op, ops.RandomVerticalFlip) else 1

    def move(scene: Scene, rng: Rng) -> None:
        scene.flip(axis, where=rng.chance(op.p))

    add_move(chain, op.field, move, flips=True, on_grids=True)


@kernel(ops.Pad)
def pad(op: ops.Pad, chain: Chain) -> None:
    left, top, right, bottom = sides = fixed(op.padding)
    height, width, _ = chain.image(op.field).height_width_channels
    size = (height and top + height + bottom, width and left + width + right)

    def move(scene: Scene, _: Rng) -> None:
        scene.pad(sides, fixed(op.fill), op.padding_mode)

    add_move(chain, op.field, move, size, on_grids=True, is_random=False)


@kernel(ops.CropMirrorNormalize)
def crop_mirror_normalize(op: ops.CropMirrorNormalize, chain: Chain) -> None:
    size = None if op.size is None else fixed(op.size)

    def move(scene: Scene, rng: Rng) -> None:
        if size:
            # Truncated in float32, as OneFlow does.
            top, left = np.multiply(_spare(scene, size), op.position, dtype=np.float32)
            scene.crop(Window(int(top), int(left), *size))
        scene.flip(axis=1, where=rng.chance(op.mirror))

    flips, is_random = op.mirror > 0, 0 < op.mirror < 1
    add_move(
        chain,
        op.field,
        move,
        size,
        flips=flips,
        crops=bool(size),
        on_grids=True,
        is_random=is_random,
    )
    add_normalize(chain, op.field, fixed(op.mean), fixed(op.std))
    if chain.fields[op.field].layout != op.layout:
        add_transpose(chain, op.field, op.layout)
