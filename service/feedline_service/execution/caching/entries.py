"""A sample as bytes: its values' buffers, then JSON that lays them out, then that JSON's length."""

import json
from typing import Any

import numpy as np

from feedline_service.fields.field import Sample, SizedFile
from feedline_service.media.images.masks import Masks, Patch

_ALIGNMENT = 16
_LENGTH_BYTES = 4


def write_entry(sample: Sample) -> bytes:
    pieces: list[Any] = []
    size = 0

    def place(buffer: Any) -> list[int]:
        nonlocal size
        start, padding = size, -len(buffer) % _ALIGNMENT
        pieces.extend((buffer, bytes(padding)))
        size += len(buffer) + padding
        return [start, start + len(buffer)]

    def describe(value: Any) -> list[Any]:
        match value:
            case np.ndarray():
                flat = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
                return ["array", value.dtype.str, value.shape, place(flat.data)[0]]
            case SizedFile():
                return ["sized file", *place(value), value.size]
            case bytes():
                return ["bytes", *place(value)]
            case str():
                return ["text", *place(value.encode(errors="surrogatepass"))]
            case list():
                return ["list", *map(describe, value)]
            case Masks():
                patches = [[int(y), int(x), describe(pixels)] for y, x, pixels in value.patches]
                return ["masks", [int(side) for side in value.size], patches]
        raise TypeError(f"a sample cannot hold a {type(value).__name__}")

    # Several views may be of one image.
    values = {id(value): value for value in sample.values()}
    described = {identity: describe(value) for identity, value in values.items()}
    layout = json.dumps({name: described[id(value)] for name, value in sample.items()}).encode()
    return b"".join((*pieces, layout, len(layout).to_bytes(_LENGTH_BYTES, "little")))


def read_entry(entry: memoryview) -> Sample:
    """Arrays are read-only views, so that only the pages that are used are ever read."""
    length = int.from_bytes(entry[-_LENGTH_BYTES:], "little")
    layout = json.loads(str(entry[-_LENGTH_BYTES - length : -_LENGTH_BYTES], "ascii"))
    return {name: _value(described, entry) for name, described in layout.items()}


def _value(described: list[Any], entry: memoryview) -> Any:
    match described:
        case ["array", dtype, shape, start]:
            return np.ndarray(shape, dtype, entry, start)
        case ["sized file", start, end, size]:
            file = SizedFile(entry[start:end])
            file.size = tuple(size)
            return file
        case ["bytes", start, end]:
            return bytes(entry[start:end])
        case ["text", start, end]:
            return str(entry[start:end], "utf-8", "surrogatepass")
        case ["masks", size, patches]:
            return Masks(tuple(size), [Patch(y, x, _value(part, entry)) for y, x, part in patches])
    return [_value(member, entry) for member in described[1:]]
