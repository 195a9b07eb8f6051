"""Stretches of videos and recordings. One holds its whole file, so it goes only to its decoder."""

from collections.abc import Sequence
from typing import Any

from feedline._errors import SpecError
from feedline_service.core.extents import Stretch
from feedline_service.fields.kind import Kind, Place
from feedline_service.fields.packing import PackedValues
from feedline_service.media.audio.segment import Segment
from feedline_service.media.video.excerpt import Excerpt


class Stretches(Kind):
    def bytes_of(self, value: Stretch) -> int:
        return len(value.file)

    def pack(self, values: Sequence[Stretch]) -> PackedValues:
        raise SpecError(f"a field is {self.only_for}; add that op, or drop it")


class Excerpts(Stretches):
    name, only_for = "excerpt", "a stretch of a video, which only decode_video can take"

    def holds(self, value: Any) -> bool:
        return isinstance(value, Excerpt)

    def store(self, value: Excerpt, place: Place) -> list[Any]:
        return [place(bytes(value.file)), value.start, value.end, place(value.table)]

    def load(self, stored: list[Any], entry: memoryview) -> Excerpt:
        file, start, end, table = stored
        return Excerpt(bytes(entry[slice(*file)]), start, end, bytes(entry[slice(*table)]))


class Segments(Stretches):
    name, only_for = "segment", "a stretch of a recording, which only decode_audio can take"

    def holds(self, value: Any) -> bool:
        return isinstance(value, Segment)

    def store(self, value: Segment, place: Place) -> list[Any]:
        return [place(bytes(value.file)), value.start, value.seconds, value.channels, value.by_nemo]

    def load(self, stored: list[Any], entry: memoryview) -> Segment:
        file, start, seconds, channels, by_nemo = stored
        return Segment(bytes(entry[slice(*file)]), start, seconds, tuple(channels), by_nemo)


EXCERPT, SEGMENT = Excerpts(), Segments()
