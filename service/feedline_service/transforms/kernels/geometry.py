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
from feedline_service.transforms.image_steps import Motion, Moves, add_move
from feedline_service.transforms.kernels.tensor import add_normalize, add_transpose
from feedline_service.transforms.scene import Scene

_CROP_TRIES = 10


Resizing = ops.Resize | ops.RandomResizedCrop | ops.RandomShortestSize | ops.ScaleJitter


def add_resize(chain: Chain, op: Resizing, motion: Motion, size: Shape, draws: bool = True) -> None:
    resampler, image, notes = resampler_of(op), chain.image(op.field), chain.notes.implementations
    notes.add(resampler.implementation)
    is_plain = image.dtype == "uint8" and image.height_width_channels[2] in (1, 3)
    if resampler.avoids_ipp(in_floats=not is_plain):
        notes.add("opencv resizes without IPP")
    roles = {field.role for field in chain.annotations_on(op.field).values()}
    if resampler.has_own_sources and roles & {"mask", "masks"}:
        notes.add("masks take the pixels that nearest takes")
    add_move(chain, op.field, motion, Moves.CROP | Moves.RESIZE, size, draws=draws)


def resampler_of(op: Resizing) -> Resampler:
    return Resampler(op.interpolation, op.antialias)


@kernel(ops.Resize)
def resize(op: ops.Resize, chain: Chain) -> None:
    height, width, _ = chain.image(op.field).height_width_channels
    size: Shape = op.size if isinstance(op.size, tuple) else (None, None)
    size = _target(op, height, width) if height and width else size
    add_resize(chain, op, _resize, size, draws=False)


def _resize(op: ops.Resize, scene: Scene, rng: Rng) -> None:
    scene.resize(*_target(op, *scene.size), resampler_of(op))


def _target(op: ops.Resize, height: int, width: int) -> tuple[int, int]:
    if isinstance(op.size, tuple):
        return op.size
    size, max_size = op.size, op.max_size
    short, long = sorted((height, width))
    # Each rule keeps its library's own order of operations, since one pixel's slip moves them all.
    if op.rounding == "floor":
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
    add_move(chain, op.field, _crop_centre, Moves.PAD | Moves.CROP, fixed(op.size), draws=False)


def _crop_centre(op: ops.CenterCrop, scene: Scene, rng: Rng) -> None:
    height, width = size = fixed(op.size)
    rows, columns = max(height - scene.size[0], 0), max(width - scene.size[1], 0)
    scene.pad((columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2))
    spare_rows, spare_columns = _spare(scene, size)
    scene.crop(Window(round(spare_rows / 2), round(spare_columns / 2), *size))


@kernel(ops.RandomCrop)
def random_crop(op: ops.RandomCrop, chain: Chain) -> None:
    add_move(chain, op.field, _crop_anywhere, Moves.PAD | Moves.CROP, fixed(op.size))


def _crop_anywhere(op: ops.RandomCrop, scene: Scene, rng: Rng) -> None:
    height, width = size = fixed(op.size)
    if op.padding:
        scene.pad(fixed(op.padding), fixed(op.fill), op.padding_mode)
    if op.pad_if_needed:
        rows, columns = max(height - scene.size[0], 0), max(width - scene.size[1], 0)
        scene.pad((columns, rows, columns, rows), fixed(op.fill), op.padding_mode)
    spare_rows, spare_columns = _spare(scene, size, "resize first, or set pad_if_needed")
    scene.crop(Window(rng.below(spare_rows + 1), rng.below(spare_columns + 1), *size))


def _spare(scene: Scene, size: tuple[int, ...], fix: str = "resize first") -> tuple[int, int]:
    height, width = scene.size
    if height < size[0] or width < size[1]:
        raise BadSampleError(
            f"the image ({height}x{width}) is smaller than the crop ({size[0]}x{size[1]}); {fix}"
        )
    return height - size[0], width - size[1]


@kernel(ops.RandomResizedCrop)
def random_resized_crop(op: ops.RandomResizedCrop, chain: Chain) -> None:
    add_resize(chain, op, _crop_and_resize, fixed(op.size))


def _crop_and_resize(op: ops.RandomResizedCrop, scene: Scene, rng: Rng) -> None:
    height, width = fixed(op.size)
    scene.crop(_draw_window(op, *scene.size, rng))
    scene.resize(height, width, resampler_of(op))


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
    add_move(chain, op.field, _flip, Moves.FLIP)


def _flip(op: ops.RandomHorizontalFlip | ops.RandomVerticalFlip, scene: Scene, rng: Rng) -> None:
    scene.flip(0 if isinstance(op, ops.RandomVerticalFlip) else 1, where=rng.chance(op.p))


@kernel(ops.Pad)
def pad(op: ops.Pad, chain: Chain) -> None:
    left, top, right, bottom = fixed(op.padding)
    height, width, _ = chain.image(op.field).height_width_channels
    size = (height and top + height + bottom, width and left + width + right)
    add_move(chain, op.field, _pad, Moves.PAD, size, draws=False)


def _pad(op: ops.Pad, scene: Scene, rng: Rng) -> None:
    scene.pad(fixed(op.padding), fixed(op.fill), op.padding_mode)


@kernel(ops.CropMirrorNormalize)
def crop_mirror_normalize(op: ops.CropMirrorNormalize, chain: Chain) -> None:
    size = None if op.size is None else fixed(op.size)
    moves = (Moves.CROP if size else Moves.NONE) | (Moves.FLIP if op.mirror else Moves.NONE)
    add_move(chain, op.field, _crop_and_mirror, moves, size, draws=0 < op.mirror < 1)
    add_normalize(chain, op.field, fixed(op.mean), fixed(op.std))
    if chain.fields[op.field].layout != op.layout:
        add_transpose(chain, op.field, op.layout)


def _crop_and_mirror(op: ops.CropMirrorNormalize, scene: Scene, rng: Rng) -> None:
    if op.size and (size := fixed(op.size)):
        # Truncated in float32, as OneFlow does.
        top, left = np.multiply(_spare(scene, size), op.position, dtype=np.float32)
        scene.crop(Window(int(top), int(left), *size))
    scene.flip(axis=1, where=rng.chance(op.mirror))
