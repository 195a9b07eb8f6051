"""Ops from detection recipes."""

from dataclasses import dataclass, replace

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.values import fixed
from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.fields.boxes import check_corners
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.media.images.orientation import Window
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import Moves, add_move
from feedline_service.transforms.kernels.geometry import add_resize, resampler_of
from feedline_service.transforms.scene import Scene
from feedline_service.transforms.steps import OnField, Step

_IOU_ROUNDS = 50


@kernel(ops.RandomShortestSize)
def random_shortest_size(op: ops.RandomShortestSize, chain: Chain) -> None:
    add_resize(chain, op, _resize_shortest, (None, None))


def _resize_shortest(op: ops.RandomShortestSize, scene: Scene, rng: Rng) -> None:
    short, long = sorted(scene.size)
    # A ratio of whole numbers, so that the side that sets the scale comes out exact.
    new, old = op.min_size[rng.below(len(op.min_size))], short
    if op.max_size and new * long > op.max_size * short:
        new, old = op.max_size, long
    sides = (
        round(side * new / old) if op.rounding == "nearest" else side * new // old
        for side in scene.size
    )
    scene.resize(max(next(sides), 1), max(next(sides), 1), resampler_of(op))


@kernel(ops.ScaleJitter)
def scale_jitter(op: ops.ScaleJitter, chain: Chain) -> None:
    add_resize(chain, op, _jitter_scale, (None, None))


def _jitter_scale(op: ops.ScaleJitter, scene: Scene, rng: Rng) -> None:
    target = fixed(op.target_size)
    height, width = scene.size
    scale = min(target[0] / height, target[1] / width) * rng.uniform(*op.scale_range)
    scene.resize(max(int(height * scale), 1), max(int(width * scale), 1), resampler_of(op))


@kernel(ops.RandomIoUCrop)
def random_iou_crop(op: ops.RandomIoUCrop, chain: Chain) -> None:
    if not any(field.role == "boxes" for field in chain.annotations_on(op.field).values()):
        raise SpecError(f"no boxes lie on {op.field!r}")
    add_move(chain, op.field, _crop_by_overlap, Moves.CROP, (None, None))


def _crop_by_overlap(op: ops.RandomIoUCrop, scene: Scene, rng: Rng) -> None:
    if not (scene.annotations and len(boxes := scene.annotations.boxes)):
        return
    for _ in range(_IOU_ROUNDS):
        if (least := op.sampler_options[rng.below(len(op.sampler_options))]) >= 1:
            return
        for _ in range(op.trials):
            if (window := _draw_window(op, *scene.size, rng)) is None:
                continue
            centred, overlaps = _overlaps(boxes, window)
            if centred.any() and overlaps[centred].max() >= least:
                scene.annotations.keep(centred)
                scene.crop(window)
                return


def _draw_window(op: ops.RandomIoUCrop, rows: int, columns: int, rng: Rng) -> Window | None:
    height, width = (
        int(side * rng.uniform(op.min_scale, op.max_scale)) for side in (rows, columns)
    )
    if not (height and width and op.min_aspect_ratio <= width / height <= op.max_aspect_ratio):
        return None
    return Window(rng.below(rows - height + 1), rng.below(columns - width + 1), height, width)


def _overlaps(boxes: Array, window: Window) -> tuple[Array, Array]:
    """Whether each box's centre is in the window, and its intersection over union with it."""
    low = np.array([window.left, window.top])
    high = low + np.array([window.width, window.height])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    shared = (np.minimum(boxes[:, 2:], high) - np.maximum(boxes[:, :2], low)).clip(0).prod(axis=1)
    union = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + window.height * window.width - shared
    return ((low < centres) & (centres < high)).all(axis=1), shared / union


@kernel(ops.ConvertBoxes)
def convert_boxes(op: ops.ConvertBoxes, chain: Chain) -> None:
    field = chain.numbers(op.field)
    if field.role != "boxes":
        raise SpecError(f"{op.field!r} is not boxes of x1, y1, x2, y2; is it converted already?")
    if image := field.on if op.normalized else None:
        chain.image(image)
    converted = replace(field, dtype="float32", shape=(None, 4), role="converted")
    chain.add(ConvertBoxes(op.field, op.format, image), {op.field: converted})


@dataclass(frozen=True)
class ConvertBoxes(OnField):
    format: str
    relative_to: str | None
    """The image whose size they are divided by."""

    @property
    def needs(self) -> set[str]:
        return {self.field, self.relative_to or self.field}

    def run(self, sample: Sample, rng: Rng) -> None:
        check_corners(boxes := sample[self.field].reshape(-1, 4), self.field)
        x1, y1, x2, y2 = boxes.astype(np.float32).T
        if self.format == "xyxy_inclusive":
            x2, y2 = np.maximum(x2 - 1, x1), np.maximum(y2 - 1, y1)
        if self.relative_to:
            height, width = self.before[self.relative_to].size_of(sample[self.relative_to])
            x1, y1, x2, y2 = x1 / width, y1 / height, x2 / width, y2 / height
        columns = {
            "xywh": (x1, y1, x2 - x1, y2 - y1),
            "cxcywh": ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1),
            "yxyx": (y1, x1, y2, x2),
        }
        sample[self.field] = np.stack(columns.get(self.format, (x1, y1, x2, y2)), axis=1)


@kernel(ops.ImageInfo)
def image_info(op: ops.ImageInfo, chain: Chain) -> None:
    chain.image(op.field)
    chain.numbers("original_size")
    chain.add(ImageInfo(op.field), {"im_info": Field(ARRAY, "float32", (3,))})


@dataclass(frozen=True)
class ImageInfo(Step):
    image: str

    @property
    def touches(self) -> set[str]:
        return {"im_info", "original_size"}

    @property
    def needs(self) -> set[str]:
        return {self.image, *self.touches}

    def run(self, sample: Sample, rng: Rng) -> None:
        size = self.before[self.image].size_of(sample[self.image])
        sample["im_info"] = np.array([*size, max(size) / max(sample["original_size"])], np.float32)
