"""Turns an image field back into pixels, and draws on it what lies on it."""

import colorsys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from feedline._wire.tensors import Array
from feedline_service.fields.boxes import corners_of
from feedline_service.fields.field import IGNORED_CLASS, Field, Fields, Sample
from feedline_service.inspecting.stages import Meaning
from feedline_service.media.images.masks import Masks
from feedline_service.media.images.resize import nearest_sources

LEAST_SIDE = 8  # Below this, a plain array is more likely a table than a picture.
_LEAST_OF_255 = 4  # A bright picture that was normalised stays below this, and is not black.
_MOST_INSTANCES = 200
_TINT = 0.45


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:  # Pillow's own has few letters beyond English.
        return ImageFont.load_default(size)


def colour_of(number: int) -> tuple[int, ...]:
    """Neighbouring numbers get hues that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.381966 % 1, 0.7, 1))


def draw_picture(
    name: str, sample: Sample, fields: Fields, meanings: Mapping[str, Meaning], side: int
) -> Image.Image | None:
    """The field at no more than `side` pixels a side, or None if it is no picture."""
    if (values := _channels_last(sample[name], fields[name])) is None:
        return None
    size = values.shape[0], values.shape[1]
    [picture] = thumbnails(thinned(values, side)[None], size, fields[name], meanings[name], side)
    lying = {other: field for other, field in fields.items() if field.role and field.on == name}
    return _Overlay(picture, size, sample, lying, meanings).drawn()


def thinned(image: Array, side: int) -> Array:
    """Enough rows and columns for a smooth thumbnail, so that a huge image costs no more."""
    stride = max(1, max(image.shape[:2]) // (4 * side))
    return image[::stride, ::stride]


def thumbnails(
    images: Array, size: tuple[int, int], field: Field, meaning: Meaning, side: int
) -> list[Image.Image]:
    """Of [N, H, W, C], thinned from `size`. They share one scale, or a clip would flicker."""
    scale = side // max(size) or side / max(size)
    height, width = (max(1, round(each * scale)) for each in size)
    smooth = Image.Resampling.LANCZOS if scale < 1 else Image.Resampling.NEAREST
    pixels = _as_rgb(_levels(images, meaning), field)
    return [Image.fromarray(each).resize((width, height), smooth) for each in pixels]


def _channels_last(value: Any, field: Field) -> Array | None:
    if not isinstance(value, np.ndarray) or field.role or not value.size:
        return None
    if value.ndim == 3 and field.layout:
        return value if field.layout == "hwc" else np.moveaxis(value, 0, -1)
    if value.ndim == 3 and value.shape[0] in (1, 3) and value.shape[2] > 4:
        value = np.moveaxis(value, 0, -1)
    elif value.ndim == 2:
        value = value[..., None]
    fits = value.ndim == 3 and value.shape[2] <= 4 and min(value.shape[:2]) >= LEAST_SIDE
    return value if fits else None


def _levels(values: Array, meaning: Meaning) -> Array:
    """As uint8. Values whose scale cannot be known are stretched to fit."""
    if values.dtype == np.uint8:
        return values
    levels = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    for step in reversed(meaning.arithmetic):
        if step["op"] == "normalize" and len(step["std"]) in (1, levels.shape[-1]):
            levels = levels * step["std"] + np.resize(step["mean"], levels.shape[-1])
    if meaning.was_uint8:
        low, high = 0, 1 if any(step["op"] == "rescale" for step in meaning.arithmetic) else 255
    else:
        low, high = levels.min(), levels.max()
        if low > -1e-3 and (high < 1.001 or _LEAST_OF_255 < high < 255.001):
            low, high = 0, 1 if high < 1.001 else 255
    stretched: Array = np.rint((levels - low) * (255 / (high - low or 1)))
    return stretched.clip(0, 255).astype(np.uint8)


def _as_rgb(levels: Array, field: Field) -> Array:
    order = [0, 0, 0] if levels.shape[-1] < 3 else [2, 1, 0] if field.color == "bgr" else [0, 1, 2]
    return np.ascontiguousarray(levels[..., order])


class _Overlay:
    """An instance has one colour, for its box, its mask and its keypoints."""

    def __init__(
        self,
        picture: Image.Image,
        size: tuple[int, int],
        sample: Sample,
        lying: Fields,
        meanings: Mapping[str, Meaning],
    ) -> None:
        self._picture, self._size = picture, size
        self._sample, self._lying, self._meanings = sample, lying, meanings
        self._scale = np.array(picture.size) / size[::-1]

    def drawn(self) -> Image.Image:
        for name in self._named("mask", 2):
            classes = self._shrunk(self._sample[name])
            for number in np.setdiff1d(classes, [0, IGNORED_CLASS])[:_MOST_INSTANCES]:
                self._tint(classes == number, int(number))
        for name in self._named("masks", 3):
            masks = self._sample[name]
            for number in range(min(len(masks), _MOST_INSTANCES)):
                alone = masks[np.arange(len(masks)) == number]
                self._tint(self._shrunk(_dense(alone)[0]) != 0, number)
        pen = ImageDraw.Draw(self._picture)
        for name in (*self._named("boxes", 2), *self._named("converted", 2)):
            self._draw_boxes(pen, name)
        for name in self._named("keypoints", 3):
            self._draw_keypoints(pen, self._sample[name])
        return self._picture

    def _named(self, role: str, axes: int) -> list[str]:
        return [
            name
            for name, field in self._lying.items()
            if field.role == role and len(getattr(self._sample[name], "shape", ())) == axes
        ]

    def _shrunk(self, mask: Array) -> Array:
        rows, columns = map(nearest_sources, mask.shape, self._picture.size[::-1])
        return mask.take(rows, axis=0).take(columns, axis=1)

    def _tint(self, where: Array, number: int) -> None:
        self._picture.paste(colour_of(number), Image.fromarray(where * np.uint8(255 * _TINT)))

    def _draw_boxes(self, pen: ImageDraw.ImageDraw, name: str) -> None:
        if (boxes := self._corners(name)) is None:
            return
        names, letters = self._class_names(), font(10)
        for number, box in enumerate(boxes[:_MOST_INSTANCES] * np.tile(self._scale, 2)):
            left, top, right, bottom = np.nan_to_num(box).clip(-1e4, 1e4).round().tolist()
            colour = colour_of(number)
            pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), None, colour, 2)
            if number < len(names):
                text, top = " ".join(names[number][:24].split()), max(top - 12, 0)
                width = letters.getlength(text) + 4
                left = max(0, min(left, self._picture.width - width))
                pen.rectangle((left, top, left + width, top + 12), colour)
                pen.text((left + 2, top), text, "black", letters)

    def _corners(self, name: str) -> Array | None:
        """As x1, y1, x2, y2 in pixels, whatever `convert_boxes` has made of them."""
        boxes, op = self._sample[name].astype(np.float64), self._meanings[name].conversion
        if boxes.shape[1] != 4 or (op is None and self._lying[name].role != "boxes"):
            return None
        if op and op.relative_to:
            boxes *= np.tile(self._size if op.format == "yxyx" else self._size[::-1], 2)
        return corners_of(boxes, op.format) if op else boxes

    def _class_names(self) -> list[str]:
        for name in self._named("instances", 1):
            if classes := self._meanings[name].classes:
                return [classes.get(label, str(label)) for label in self._sample[name].tolist()]
        return []

    def _draw_keypoints(self, pen: ImageDraw.ImageDraw, instances: Array) -> None:
        for number, points in enumerate(instances[:_MOST_INSTANCES] if instances.size else ()):
            seen = points[np.isfinite(points).all(axis=1) & (points[:, -1] > 0)]
            for x, y in (seen[:, :2] * self._scale).tolist():
                pen.circle((x, y), 2.5, colour_of(number), "black")


def _dense(masks: Masks | Array) -> Array:
    return masks.dense() if isinstance(masks, Masks) else masks
