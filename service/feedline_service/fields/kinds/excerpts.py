"""Stretches of videos. One holds its whole file, so it goes nowhere but to `decode_video`."""

from collections.abc import Sequence
from typing import Any

from feedline._errors import SpecError
from feedline_service.fields.field import Fields
from feedline_service.fields.kind import Kind, Place
from feedline_service.fields.packing import PackedValues
from feedline_service.media.video.excerpt import Excerpt

_UNDECODED = "is a stretch of a video, which only decode_video can take; add that op, or drop it"
"""Follows a field's name."""


class Excerpts(Kind):
    name = "excerpt"

    def holds(self, value: Any) -> bool:
        return isinstance(value, Excerpt)

    def bytes_of(self, value: Excerpt) -> int:
        return len(value.file) + len(value.table)

    def store(self, value: Excerpt, place: Place) -> list[Any]:
        return [place(bytes(value.file)), value.start, value.end, place(value.table)]

    def load(self, stored: list[Any], entry: memoryview) -> Excerpt:
        file, start, end, table = stored
        return Excerpt(bytes(entry[slice(*file)]), start, end, bytes(entry[slice(*table)]))

    def pack(self, values: Sequence[Excerpt]) -> PackedValues:
        raise SpecError(f"a field from clips {_UNDECODED}")


EXCERPT = Excerpts()


def refuse_excerpts(fields: Fields) -> None:
    for name, field in fields.items():
        if field.kind is EXCERPT:
            raise SpecError(f"{name!r} {_UNDECODED}")
