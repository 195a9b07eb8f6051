"""A decoded picture, and how it becomes upright RGB."""

import struct
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.media.images.orientation import AS_STORED, Orientation, Window
from feedline_service.media.video.ffmpeg import pyav
from feedline_service.media.video.table import Stream

_INTRA = 1
_own = threading.local()


def upright_size(stream: Stream) -> tuple[int, int]:
    is_turned = Orientation(*stream.orientation).transpose
    return (stream.width, stream.height) if is_turned else (stream.height, stream.width)


@dataclass(frozen=True)
class Picture:
    """It is converted only when it is needed, so a clip is never held as RGB at its full size."""

    frame: Any
    stream: Stream

    @property
    def shape(self) -> tuple[int, int, int]:
        return *upright_size(self.stream), 3

    def decode_window(self, window: Window) -> Array:
        turn, size = Orientation(*self.stream.orientation), (self.stream.height, self.stream.width)
        stored = turn.stored_window(window, *size).of(_rgb(self.frame, *size))
        return stored if turn == AS_STORED else turn.upright(stored)


def _rgb(frame: Any, height: int, width: int) -> Array:
    """A stream may change its size on the way. As in FFmpeg, all frames get that of the first."""
    scaling = pyav().video.reformatter
    if not hasattr(_own, "reformatter"):  # Setting one up costs more than using it.
        _own.reformatter = scaling.VideoReformatter()
    exactly = scaling.Interpolation.BILINEAR | scaling.Interpolation.BITEXACT
    try:
        rgb = _own.reformatter.reformat(
            *(frame, width, height, "rgb24"),
            interpolation=exactly,
            src_color_range=frame.color_range,
            threads=1,
        )
    except pyav().FFmpegError as error:
        raise BadSampleError(f"the video's colours cannot become RGB: {error.strerror}") from None
    pixels: Array = rgb.to_ndarray()
    return pixels


def is_key(frame: Any) -> bool:
    return bool(frame.key_frame and frame.pict_type == _INTRA)


def checksum_of(frame: Any) -> int:
    """Of its samples and what colours they stand for, and not of the padding after each row."""
    hashed = xxh3_64(f"{frame.format.name} {frame.colorspace} {frame.color_range}".encode())
    components = frame.format.components
    for number, plane in enumerate(frame.planes):
        bits = [each.bits for each in components if each.plane == number]
        if len(frame.planes) == 1 or len(bits) != 1:  # Where they are interleaved, RGB will do.
            return xxh3_64(_rgb(frame, frame.height, frame.width).tobytes()).intdigest() >> 32
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
        hashed.update(rows[:, : plane.width * -(-bits[0] // 8)].tobytes())
    return hashed.intdigest() >> 32


def orientation_of(frame: Any) -> Orientation:
    """By its display matrix, to the nearest quarter turn."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return AS_STORED
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(a) >= abs(b):
        return Orientation(flip_rows=d < 0, flip_columns=a < 0)
    return Orientation(flip_rows=c < 0, flip_columns=b < 0, transpose=True)
