"""What is learnt of a video once, so that any of its frames can then be found by its number."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.video.ffmpeg import implementation

_VERSION = 1
_LENGTH_BYTES = 4
PACKET = np.dtype(
    [("position", "<i8"), ("size", "<u4"), ("checksum", "<u4"), ("start", "<i4"), ("spare", "?")]
)
"""In the order of decoding. `start` is the packet from which decoding leads to this one's picture,
or -1 before any key frame. No other picture refers to a `spare` one."""
FRAME = np.dtype([("time", "<f8"), ("packet", "<u4"), ("checksum", "<u4")])
"""In the order of showing."""


@dataclass(frozen=True)
class Stream:
    """All that a decoder must be told, so that the container need not be opened again."""

    codec: str
    settings: dict[str, int | str]
    """The decoder's attributes."""
    extradata: str
    preamble: str
    """What only the first packet says, and all rely on. Both are in hexadecimal."""
    height: int
    width: int
    """Of its first frame, before that is turned."""
    orientation: list[bool]
    slack: float
    """The seconds by which the container's rounding may have moved two frames apart."""
    lead: int | None
    """How far a packet's bytes lie past its position, if they are stored in one piece."""
    can_seek: bool
    has_checksums: bool
    """Whether it was decoded whole. If not, frames are numbered by their packets' times."""


@dataclass(frozen=True)
class FrameTable:
    stream: Stream
    packets: Array
    frames: Array
    duration: float
    """To the end of the last frame."""

    @property
    def times(self) -> Array:
        """In seconds from the first frame. They never fall."""
        return self.frames["time"]

    def keys_in(self, numbers: range) -> Array:
        packets = self.frames["packet"][numbers.start : numbers.stop]
        return np.flatnonzero(self.packets["start"][packets] == packets) + numbers.start

    def to_bytes(self) -> bytes:
        facts = [_VERSION, implementation(), vars(self.stream), len(self.packets), self.duration]
        head = json.dumps(facts).encode()
        length = len(head).to_bytes(_LENGTH_BYTES, "little")
        return b"".join([length, head, self.packets.tobytes(), self.frames.tobytes()])

    @classmethod
    def from_bytes(cls, stored: bytes | memoryview) -> Self | None:
        """None unless this very code and FFmpeg learnt it. Others may number frames otherwise."""
        end = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES], "little")
        match json.loads(bytes(stored[_LENGTH_BYTES:end]) or b"null"):
            case [*maker, stream, count, duration] if maker == [_VERSION, implementation()]:
                packets = np.frombuffer(stored, PACKET, count, end)
                frames = np.frombuffer(stored, FRAME, offset=end + packets.nbytes)
                return cls(Stream(**stream), packets, frames, duration)
        return None
