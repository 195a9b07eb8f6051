"""A JPEG whose header has been read, and whose pixels can be decoded whole or in part."""

import re
import struct

import cv2
import numpy as np

from feedline._wire.tensors import Array
from feedline_service.failures import BadSampleError
from feedline_service.imaging.orientation import AS_STORED, Window, read_orientation

try:
    from feedline_service.imaging._jpeg_region import decode_region
except ImportError:
    decode_region = None  # type: ignore[assignment]


def _extension_agrees_with_opencv() -> bool:
    """It links whichever libjpeg the system has, so it is checked before it is trusted."""
    pattern = (np.arange(64 * 64 * 3) ** 2 % 251).astype(np.uint8).reshape(64, 64, 3)
    file = cv2.imencode(".jpg", pattern)[1]
    window, pixels = Window(19, 21, 23, 20), np.empty((23, 20, 3), np.uint8)
    whole = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB))
    decoded = decode_region(file.tobytes(), "rgb", *window, pixels)
    return decoded and np.array_equal(pixels, window.of(whole))


CAN_DECODE_REGIONS = decode_region is not None and _extension_agrees_with_opencv()
SIGNATURE = b"\xff\xd8\xff"

# A marker that has a length. Searching for it passes over stray bytes, as libjpeg does.
_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)", re.DOTALL)
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_APP1, _START_OF_SCAN, _END_OF_IMAGE = 0xE1, 0xDA, b"\xff\xd9"
_OPENCV_MODES = {
    "rgb": cv2.IMREAD_COLOR_RGB,
    "bgr": cv2.IMREAD_COLOR_BGR,
    "gray": cv2.IMREAD_GRAYSCALE,
}


class Jpeg:
    def __init__(self, file: bytes, mode: str, *, upright: bool, op: str | None = None) -> None:
        self._file, self._mode, self._op = file, mode, op
        self._stored_size, exif = _read_header(file)
        self._orientation = read_orientation(exif) if upright else AS_STORED
        height, width = self._stored_size[:: -1 if self._orientation.transpose else 1]
        self.shape = (height, width, 1 if mode == "gray" else 3)

    def decode(self) -> Array:
        return self._orientation.upright(self._decode_stored())

    def decode_window(self, window: Window) -> Array:
        stored = self._orientation.stored_window(window, *self._stored_size)
        pixels = np.empty((stored.height, stored.width, self.shape[2]), np.uint8)
        if not (CAN_DECODE_REGIONS and decode_region(self._file, self._mode, *stored, pixels)):
            pixels = stored.of(self._decode_stored())
        return self._orientation.upright(pixels)

    def _decode_stored(self) -> Array:
        flags = _OPENCV_MODES[self._mode] | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(self._file, np.uint8), flags)
        if pixels is None or pixels.shape[:2] != self._stored_size:
            raise BadSampleError(
                "the JPEG is damaged, or of a kind that cannot be decoded", self._op
            )
        return pixels.reshape(*self._stored_size, -1)


def _read_header(file: bytes) -> tuple[tuple[int, int], bytes | None]:
    """The stored size and the EXIF block.

    Wholeness is judged here, since a decoder that stops after a crop never sees the end.
    """
    size, exif, position = (0, 0), None, 2
    while segment := _SEGMENT.search(file, position):
        marker, start = segment[1][0], segment.end()
        position = start + max(int.from_bytes(segment[2]) - 2, 0)
        if position > len(file):
            break
        if marker in _FRAME_MARKERS and position - start >= 5:
            size = struct.unpack_from(">xHH", file, start)
        elif marker == _APP1 and exif is None and file.startswith(b"Exif\0\0", start):
            exif = file[start:position]
        elif marker == _START_OF_SCAN:
            if 0 in size:
                raise BadSampleError("the JPEG is damaged: its header gives no size")
            if file.rfind(_END_OF_IMAGE, position) < 0:
                raise BadSampleError("the JPEG is truncated: it has no end marker")
            return size, exif
    raise BadSampleError("the JPEG is truncated or damaged: its header leads to no picture")
