"""The JSON of COCO and LVIS annotations."""

import codecs
import json
from typing import Any

import msgspec

_NULL = msgspec.Raw(b"null")
_NUMBERS = msgspec.json.Decoder(list[float | None] | None, strict=False)


class Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    height: int | None = None
    width: int | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float | None] | None
    iscrowd: int | bool | None = 0
    ignore: int | bool | None = 0
    # Left as text until their turn: as Python objects, COCO's polygons take gigabytes.
    segmentation: msgspec.Raw = _NULL
    keypoints: msgspec.Raw = _NULL

    @property
    def corners(self) -> tuple[float, ...] | None:
        match self.bbox:
            case [float(x), float(y), float(width), float(height)]:
                return x, y, x + width, y + height
        return None

    @property
    def keypoint_numbers(self) -> list[float | None] | None:
        """None if they are not numbers."""
        try:
            return _NUMBERS.decode(self.keypoints) or []
        except msgspec.ValidationError:
            return None


class Category(msgspec.Struct):
    id: int
    name: str | int
    keypoints: list[str] | None = None


class File(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation] = []
    categories: list[Category] | None = None


def parse(text: bytes) -> File:
    """Takes what Python's `json` does, as pycocotools does. NaN and Infinity become None."""
    decoder = msgspec.json.Decoder(File, strict=False)
    try:
        return decoder.decode(text.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decoder.decode(msgspec.json.encode(json.loads(text, object_hook=_as_strict_text)))


def _as_strict_text(members: dict[str, Any]) -> msgspec.Raw:
    """Each object is text again at once, so that the whole file is never Python objects."""
    # The copy, since the encoder's own buffer is larger than its text.
    return msgspec.Raw(bytes(memoryview(msgspec.json.encode(members))))
