"""A sample as bytes: its values' buffers, then JSON that lays them out, then that JSON's length."""

import json
from typing import Any

from feedline_service.fields.field import Sample
from feedline_service.fields.kind import Place, kind_named, kind_of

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

    # Several views may be of one image.
    values = {id(value): value for value in sample.values()}
    described = {identity: store_value(value, place) for identity, value in values.items()}
    layout = json.dumps({name: described[id(value)] for name, value in sample.items()}).encode()
    return b"".join((*pieces, layout, len(layout).to_bytes(_LENGTH_BYTES, "little")))


def read_entry(entry: memoryview) -> Sample:
    length = int.from_bytes(entry[-_LENGTH_BYTES:], "little")
    layout = json.loads(str(entry[-_LENGTH_BYTES - length : -_LENGTH_BYTES], "ascii"))
    return {name: load_value(described, entry) for name, described in layout.items()}


def store_value(value: Any, place: Place) -> list[Any]:
    kind = kind_of(value)
    return [kind.name, *kind.store(value, place)]


def load_value(stored: list[Any], entry: memoryview) -> Any:
    return kind_named(stored[0]).load(stored[1:], entry)
