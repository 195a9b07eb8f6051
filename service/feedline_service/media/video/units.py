"""What the headers of H.264's and HEVC's NAL units tell of a packet, with no decoding."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from feedline_service.media.video.continuity import Continuity

_START_CODE = re.compile(b"\0\0\1")
_USER_DATA = b"\5"


@dataclass(frozen=True)
class _Syntax:
    pictures: range
    parameter_sets: range
    sequence: int
    message: int
    header_bytes: int
    width_at: int
    """The byte of the extradata that says how wide a unit's length is."""
    irregular: frozenset[int]
    """After these, a decoder may drop pictures."""


_SYNTAXES = {
    "h264": _Syntax(range(1, 6), range(7, 9), 7, 6, 1, 4, frozenset()),
    "hevc": _Syntax(range(32), range(32, 35), 33, 39, 2, 21, frozenset({16, 17, 18, 36, 37})),
}


class Contents(NamedTuple):
    is_regular: bool = True
    """Whether it gives a picture of its own."""
    layer: int = 0
    is_referred_to: bool = True
    """By pictures of its own layer."""
    parameter_sets: int = 0
    """A bit for each kind."""


class Units:
    """Of other codecs it knows nothing, and assumes the usual."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._syntax, self._is_hevc = _SYNTAXES.get(codec), codec == "hevc"
        self._width = 0  # Start codes part the units.
        if self._syntax and extradata[:1] == b"\1" and len(extradata) > self._syntax.width_at:
            self._width = (extradata[self._syntax.width_at] & 3) + 1
        self.continuity = Continuity(is_h264=codec == "h264")
        split = _by_start_codes if not self._width else _in_hvcc if self._is_hevc else _in_avcc
        for kind, unit in self._kinds_of(split(memoryview(extradata))):
            if self._syntax and kind == self._syntax.sequence:
                self.continuity.note_sequence(unit)

    def contents_of(self, packet: memoryview) -> Contents:
        """For each packet in turn, since it also follows the stream's continuity."""
        if not (syntax := self._syntax):
            return Contents()
        has_picture = is_irregular = is_referred_to = False
        layer = parameter_sets = 0
        for kind, unit in self._split(packet):
            if kind in syntax.pictures:
                if not has_picture:
                    self.continuity.note_picture(unit, kind)
                has_picture = True
                if self._is_hevc:
                    layer, is_referred_to = unit[1] & 7, is_referred_to or kind > 8 or kind % 2 > 0
                else:
                    is_referred_to |= unit[0] >= 32
            elif kind in syntax.parameter_sets:
                parameter_sets |= 1 << kind - syntax.parameter_sets.start
                if kind == syntax.sequence:
                    self.continuity.note_sequence(unit)
            is_irregular |= kind in syntax.irregular
        return Contents(has_picture and not is_irregular, layer, is_referred_to, parameter_sets)

    def preamble_of(self, packet: memoryview) -> bytes:
        """Its parameter sets, and the encoder's name, by which a decoder allows for its bugs."""
        if not (syntax := self._syntax):
            return b""
        return b"".join(
            (len(unit).to_bytes(self._width) if self._width else _START_CODE.pattern) + unit
            for kind, unit in self._split(packet)
            if kind in syntax.parameter_sets
            or (kind == syntax.message and bytes(unit[syntax.header_bytes :][:1]) == _USER_DATA)
        )

    def _split(self, packet: memoryview) -> Iterator[tuple[int, memoryview]]:
        return self._kinds_of(self._by_lengths(packet) if self._width else _by_start_codes(packet))

    def _kinds_of(self, units: Iterator[memoryview]) -> Iterator[tuple[int, memoryview]]:
        for unit in units:
            if len(unit) > 1:
                yield unit[0] >> 1 & 63 if self._is_hevc else unit[0] & 31, unit

    def _by_lengths(self, packet: memoryview) -> Iterator[memoryview]:
        end = 0
        while (start := end + self._width) < len(packet):
            end = start + int.from_bytes(packet[end:start])
            yield packet[start:end]


def _by_start_codes(packet: memoryview) -> Iterator[memoryview]:
    return map(memoryview, _START_CODE.split(packet)[1:])


def _in_avcc(extradata: memoryview) -> Iterator[memoryview]:
    """Only its sequence parameter sets."""
    yield from _listed(extradata, 6, int.from_bytes(extradata[5:6]) & 31)


def _in_hvcc(extradata: memoryview) -> Iterator[memoryview]:
    at = 23
    for _ in range(int.from_bytes(extradata[22:23])):
        at = yield from _listed(extradata, at + 3, int.from_bytes(extradata[at + 1 : at + 3]))


def _listed(extradata: memoryview, at: int, count: int) -> Generator[memoryview, None, int]:
    """Returns where they end."""
    for _ in range(min(count, len(extradata))):
        start, at = at + 2, at + 2 + int.from_bytes(extradata[at : at + 2])
        yield extradata[start:at]
    return at
