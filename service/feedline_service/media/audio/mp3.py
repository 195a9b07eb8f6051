"""How long an MP3 file is. libsndfile trusts a Xing header, and without one it guesses."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from feedline_service.core.extents import File, FileReader, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.media.audio.containers import after_tags, check_size

_KILOBITS = {  # By whether it is MPEG-1, and the layer.
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_RATES, _RATE_DIVISORS = (44_100, 48_000, 32_000), {3: 1, 2: 2, 0: 4}
WIDEST_RATIO = 21
"""Of the sizes of two frames in one file."""
_HAS_FRAMES, _HAS_BYTES = 1, 2


class _Frame(NamedTuple):
    size: int
    samples: int
    tag_at: int
    """Where a Xing header would be."""


@lru_cache(1024)
def _frame(header: bytes) -> _Frame | None:
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bitrate, rate, is_mono = header[2] >> 4, header[2] >> 2 & 3, header[3] >> 6 == 3
    if version == 1 or layer not in (2, 3) or bitrate in (0, 15) or rate == 3:
        return None
    samples = 1152 if version == 3 or layer == 2 else 576
    bits = _KILOBITS[version == 3, layer][bitrate - 1] * 1000
    size = samples // 8 * bits * _RATE_DIVISORS[version] // _RATES[rate] + (header[2] >> 1 & 1)
    return _Frame(size, samples, 4 + ((17, 9), (32, 17))[version == 3][is_mono])


def uncounted_samples(file: File, start: int) -> int | None:
    """In all its frames, unless it has a Xing header that is true to the file."""
    if not (first := _frame(read_part(file, start, 4))):
        raise BadSampleError("it is no audio in a format that Feedline reads")
    tag = read_part(file, start + first.tag_at, 16).ljust(16, b"\0")
    if not (tag.startswith((b"Xing", b"Info")) and tag[7] & _HAS_FRAMES and any(tag[8:12])):
        return sum(frame.samples for frame in _frames(file, start))
    if tag[7] & _HAS_BYTES:
        check_size(file, size := int.from_bytes(tag[12:]))  # Some count the ID3 tags too.
        if start + size < len(file) and _has_more_frames(file, start + size):
            raise BadSampleError(
                "it joins several MP3 files, of which one would be heard; part them"
            )
    return None


def _frames(file: File, at: int) -> Iterator[_Frame]:
    reader = FileReader(file)
    while at < len(file):
        reader.seek(at)
        header = reader.read(4)
        if not (frame := _frame(header if len(header) == 4 else read_part(file, at, 4))):
            if _has_more_frames(file, at):
                raise BadSampleError(f"the audio is damaged: there is no frame at byte {at:,}")
            return
        check_size(file, at := at + frame.size)
        yield frame


def _has_more_frames(file: File, at: int) -> bool:
    """Or else what is left is the tags at the file's end."""
    rest = read_part(file, after_tags(file, at), 1 << 16)
    place = -1
    while (place := rest.find(b"\xff", place + 1)) >= 0:
        ahead, run = place, 0
        while run < 4 and (frame := _frame(rest[ahead : ahead + 4])):
            ahead, run = ahead + frame.size, run + 1
        if run == 4:
            return True
    return False
