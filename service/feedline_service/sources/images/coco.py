"""COCO's instance and keypoint annotations."""

import codecs
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from feedline._errors import DataError, SpecError
from feedline.sources import Coco
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.masks import MASKS
from feedline_service.media.images.masks import Masks, Patch
from feedline_service.sources.images import coco_masks
from feedline_service.sources.images.annotated import (
    BOXES,
    PER_INSTANCE,
    AnnotatedReader,
    Picture,
    clipped,
    size_from_file,
    write_pictures,
)
from feedline_service.sources.reader import Scan
from feedline_service.storage.finding import locate
from feedline_service.storage.index import Summary

_NULL = msgspec.Raw(b"null")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float] | None
    iscrowd: int | bool | None = 0
    ignore: int | bool | None = 0
    # Left as text until their turn: as Python objects, COCO's polygons take gigabytes.
    segmentation: msgspec.Raw = _NULL
    keypoints: msgspec.Raw = _NULL


class _Category(msgspec.Struct):
    id: int
    name: str
    keypoints: list[str] | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] | None = None


class CocoReader(AnnotatedReader[Coco], reads=Coco):
    @classmethod
    def scan(cls, source: Coco, scan: Scan) -> Summary:
        top = locate(source.path, scan.site.roots)
        text = scan.site.read_file(source.annotations).removeprefix(codecs.BOM_UTF8)
        try:
            return _CocoScan(
                source, scan, msgspec.json.decode(text, type=_File, strict=False)
            ).write(top)
        except (msgspec.MsgspecError, UnicodeDecodeError, OverflowError) as error:
            raise DataError(
                f"{source.annotations} is not COCO instance annotations: {error}"
            ) from None

    def read(self, sample_id: int, rng: Rng) -> Sample:
        sample = super().read(sample_id, rng)
        if self.source.masks:
            size = sample["image"].size
            self.site.limits.check_pixels(*size)
            drawn = (
                coco_masks.draw(self.index.blob("masks", row), *size)
                for row in self.instances_of(sample_id)
            )
            sample["masks"] = Masks(
                size, [Patch(0, left, columns).trimmed() for left, columns in drawn]
            )
        return sample


class _CocoScan:
    def __init__(self, source: Coco, scan: Scan, file: _File) -> None:
        self._source, self._scan, self._file = source, scan, file
        self._dropped: Counter[str] = Counter()
        used = {annotation.category_id for annotation in file.annotations}
        listed = file.categories or [_Category(number, str(number)) for number in used]
        self._categories = sorted(listed, key=lambda category: category.id)
        self._labels = {
            category.id: category.id if source.raw_labels else label
            for label, category in enumerate(self._categories, 1)
        }
        if unknown := used - self._labels.keys():
            raise DataError(
                f"{source.annotations} uses category {min(unknown)}, but does not list it"
            )
        self._keypoint_count = 0

    def write(self, top: str) -> Summary:
        source = self._source
        fields = {"boxes": BOXES, "labels": PER_INSTANCE, "iscrowd": PER_INSTANCE}
        about: dict[str, Any] = {
            "classes": {category.name: self._labels[category.id] for category in self._categories},
            "category_ids": {category.name: category.id for category in self._categories},
        }
        if len(about["classes"]) < len(self._categories):  # Names repeat, so ids tell them apart.
            names = [f"{category.name} ({category.id})" for category in self._categories]
            about["classes"] = dict(zip(names, self._labels.values(), strict=False))
            about["category_ids"] = dict(zip(names, self._labels, strict=False))
        if source.masks:
            fields["masks"] = Field(MASKS, "uint8", (None, None, None), role="masks", on="image")
        if source.keypoints:
            about["keypoints"] = names = self._keypoint_names()
            pairs = (_sides_of(names) or None) if source.flip_pairs is None else source.flip_pairs
            shape = (None, self._keypoint_count, 3)
            fields["keypoints"] = replace(BOXES, shape=shape, role="keypoints", flip_pairs=pairs)
        return write_pictures(
            self._pictures(), top, fields, self._scan, source.limit, about, self._dropped
        )

    def _keypoint_names(self) -> list[str]:
        kinds = {tuple(category.keypoints) for category in self._categories if category.keypoints}
        if len(kinds) > 1:
            raise SpecError("the categories have different keypoints; keep one kind in a file")
        names = list(next(iter(kinds), ()))
        lengths = (
            len(_numbers(annotation.keypoints)) // 3 for annotation in self._file.annotations
        )
        self._keypoint_count = len(names) or next(filter(None, lengths), 0)
        if not self._keypoint_count:
            raise SpecError(f"{self._source.annotations} has no keypoints")
        return names

    def _pictures(self) -> Iterator[Picture]:
        source, by_image = self._source, defaultdict(list)
        for annotation in self._file.annotations:
            by_image[annotation.image_id].append(annotation)
        ids = Counter(image.id for image in self._file.images)
        for image_id in (image_id for image_id, count in ids.items() if count > 1):
            raise DataError(f"{source.annotations} lists two images with the id {image_id!r}")
        if strays := sum(len(by_image[image_id]) for image_id in by_image.keys() - ids.keys()):
            self._dropped["annotations of images that are not listed"] = strays
        for image in sorted(
            self._file.images, key=lambda image: (isinstance(image.id, str), image.id)
        ):
            file, size = image.file_name.replace("\\", "/"), (image.height or 0, image.width or 0)
            if min(size) < 1:
                size = size_from_file(os.path.join(source.path, file), self._scan)
            instances = [
                self._instance(annotation, size) for annotation in by_image.pop(image.id, ())
            ]
            picture = Picture(
                file, image.id, size, [instance for instance in instances if instance]
            )
            if not source.skip_empty or any(not each["iscrowd"] for each in picture.instances):
                yield picture

    def _instance(self, annotation: _Annotation, size: tuple[int, int]) -> dict[str, Any] | None:
        if annotation.iscrowd and not self._source.crowd:
            return None
        x, y, width, height = (
            annotation.bbox if annotation.bbox and len(annotation.bbox) == 4 else [0] * 4
        )
        instance: dict[str, Any] = {
            "labels": self._labels[annotation.category_id],
            "iscrowd": int(bool(annotation.iscrowd)),
            "boxes": clipped((x, y, x + width, y + height), size),
        }
        if self._source.masks:
            instance["masks"] = coco_masks.checked_segmentation(annotation.segmentation, size)
        if self._source.keypoints:
            points = _numbers(annotation.keypoints) or [0.0] * 3 * self._keypoint_count
            instance["keypoints"] = points if len(points) == 3 * self._keypoint_count else None
        faults = [
            f"annotations with degenerate {name}"
            for name, value in instance.items()
            if value is None
        ]
        if faults := faults + ["annotations marked ignore"] * bool(annotation.ignore):
            self._dropped[faults[0]] += 1
            return None
        return instance


def _numbers(text: msgspec.Raw) -> list[float]:
    return msgspec.json.decode(text, type=list[float] | None) or []


def _sides_of(names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """Pairs of names such as left_eye and right_eye, LeftEye and RightEye, or eye_l and eye_r."""
    words = [
        re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\x00-\x7f]+", name) for name in names
    ]
    places = {tuple(word.lower() for word in name): place for place, name in enumerate(words)}
    others = {
        place: places.get(tuple(_OTHER_SIDE.get(w, w) for w in name), place)
        for name, place in places.items()
    }
    return tuple((place, other) for place, other in others.items() if place < other)
