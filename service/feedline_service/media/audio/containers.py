"""Tells recordings by their content, and holds each to the length that it states.

Decoders stop in silence where a file does, and would pass one that is cut short as whole.
"""

import re
from typing import Literal

from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError

_HEAD_BYTES = 1 << 10
_MOST_CHUNKS, _MOST_TAGS = 1024, 16
_ID3_HEADER_BYTES = 10
# Programs that write to a pipe cannot go back, so they leave a size near 2**31 or 2**32.
_UNKNOWN_SIZES = (range(0x7F00_0000, 0x8000_0100), range(0xFFFF_0000, 1 << 32))
_OGG_PAGE_BYTES, _OGG_HEADER_BYTES = 65_307, 27
_BY_FFMPEG = re.compile(
    rb"....(ftyp|moov|mdat|wide|free)|\x1a\x45\xdf\xa3|OggS|RIFF....AVI |FLV\x01|\x30\x26\xb2\x75"
    rb"|\0\0\x01\xba|(.{4})?G.{187}(.{4})?G.{187}(.{4})?G|\xff[\xf0\xf1\xf8\xf9]",
    re.DOTALL,
)
Container = Literal["wav", "sphere", "flac", "mp3", "ogg", "other"]


def container_of(file: File) -> tuple[Container, int]:
    """And where it starts, after any ID3 tags. FFmpeg reads the `other` ones."""
    if not len(file):
        raise BadSampleError("the file is empty")
    head = read_part(file, start := after_tags(file, 0), _HEAD_BYTES)
    if re.match(rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]", head, re.DOTALL):
        _check_chunks(file, start, head)
        return "wav", start
    if head.startswith(b"NIST_1A"):
        _check_sphere(file, head)
        return "sphere", start
    if head.startswith(b"fLaC"):
        return "flac", start
    if head.startswith(b"OggS"):
        is_plain = head[28:].startswith((b"\x01vorbis", b"OpusHead"))
        _check_ogg(file, head, is_alone=is_plain and not _starts_two_streams(head))
        return "ogg" if is_plain else "other", start
    if _BY_FFMPEG.match(head):
        return "other", start
    if len(padded := head.lstrip(b"\0")) > 1 and padded[0] == 0xFF and padded[1] >= 0xE0:
        return "mp3", start + len(head) - len(padded)
    raise BadSampleError(f"it is no audio in a format that Feedline reads; it starts {head[:12]!r}")


def after_tags(file: File, at: int) -> int:
    for _ in range(_MOST_TAGS):
        tag = read_part(file, at, _ID3_HEADER_BYTES)
        if not tag.startswith(b"ID3") or len(tag) < _ID3_HEADER_BYTES:
            break
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1]))
        at += size + _ID3_HEADER_BYTES * (2 if tag[5] & 0x10 else 1)
    return at


def check_size(file: File, declared: int) -> None:
    if declared > len(file):
        raise BadSampleError(f"the audio is cut short, at {len(file):,} of {declared:,} bytes")


def _check_chunks(file: File, start: int, head: bytes) -> None:
    order: Literal["big", "little"] = "little" if head.startswith((b"RIFF", b"RF64")) else "big"
    at = start + 12
    for _ in range(_MOST_CHUNKS):
        check_size(file, at + 8)
        chunk = head[at - start :][:8] if at + 8 <= start + len(head) else read_part(file, at, 8)
        size = int.from_bytes(chunk[4:], order)
        if chunk.startswith((b"data", b"SSND")):
            if head.startswith(b"RF64"):
                check_size(file, at + 8 + int.from_bytes(head[28:36], order))
            elif not any(size in sizes for sizes in _UNKNOWN_SIZES):
                check_size(file, at + 8 + size)
            return
        at += 8 + size + size % 2


def _check_sphere(file: File, head: bytes) -> None:
    if b"shorten" in head:
        raise BadSampleError("it is SPHERE with shorten compression; convert it with sph2pipe")
    keys = (rb"sample_count", rb"channel_count", rb"sample_n_bytes")
    found = [re.search(rb"\n%b -\w+ (\d{1,18})" % key, head) for key in keys]
    if len(sizes := [int(each[1]) for each in found if each]) == len(keys):
        header = int(head[8:16]) if head[8:16].strip().isdigit() else _HEAD_BYTES
        check_size(file, header + sizes[0] * sizes[1] * sizes[2])


def _page_bytes(page: bytes) -> int:
    count = sum(page[_OGG_HEADER_BYTES - 1 : _OGG_HEADER_BYTES])
    return _OGG_HEADER_BYTES + count + sum(page[_OGG_HEADER_BYTES : _OGG_HEADER_BYTES + count])


def _starts_two_streams(head: bytes) -> bool:
    return head[_page_bytes(head) :].startswith(b"OggS\0\x02")


def _check_ogg(file: File, head: bytes, *, is_alone: bool) -> None:
    """Many recorders never mark the last page as such, so a whole page will do."""
    tail = read_part(file, start := max(len(file) - _OGG_PAGE_BYTES, 0), _OGG_PAGE_BYTES)
    if (at := tail.rfind(b"OggS\0")) < 0:
        raise BadSampleError("the audio is damaged: its end is missing")
    check_size(file, start + at + _page_bytes(tail[at:]))
    if is_alone and tail[at + 14 : at + 18] != head[14:18]:
        raise BadSampleError("it joins several Ogg files, of which one would be heard; part them")
