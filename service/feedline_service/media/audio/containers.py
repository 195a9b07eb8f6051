"""Tells recordings by their content, and holds each to the length that it states.

Decoders stop in silence where a file does, and would pass one that is cut short as whole.
"""

import re
from typing import Literal

from feedline_service.core.extents import File, Shifted, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.media.audio import ogg

_HEAD_BYTES, _MOST_PADDING_BYTES = 1 << 10, 1 << 16
_MOST_CHUNKS, _MOST_TAGS = 1024, 16
_ID3_HEADER_BYTES = 10
# Programs that write to a pipe cannot go back, so they leave a size near 2**31 or 2**32.
_UNKNOWN_SIZES = (range(0x7F00_0000, 0x8000_0100), range(0xFFFF_0000, 1 << 32))
_MPEG_IN_WAV = (b"\x50\0", b"\x55\0")
_BY_FFMPEG = re.compile(
    rb"....(ftyp|moov|mdat|wide|free)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\x30\x26\xb2\x75"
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
        samples_at = _check_chunks(file, start, head)
        is_mp3 = head[12:16] == b"fmt " and head[20:22] in _MPEG_IN_WAV
        return ("mp3", samples_at) if is_mp3 else ("wav", start)
    if head.startswith(b"NIST_1A"):
        _check_sphere(file, head)
        return "sphere", start
    if head.startswith(b"fLaC"):
        return "flac", start
    if head.startswith(b"OggS"):
        return "ogg" if ogg.is_plain(Shifted(file, start)) else "other", start
    if _BY_FFMPEG.match(head):
        return "other", start
    padded = head if head[:1] != b"\0" else read_part(file, start, _MOST_PADDING_BYTES)
    if frame := re.match(rb"\0*(\xff[\xe0-\xff])", padded):
        return "mp3", start + frame.start(1)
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


def _check_chunks(file: File, start: int, head: bytes) -> int:
    """Gives where the samples begin."""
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
            if not size and len(file) - at > _HEAD_BYTES:
                raise BadSampleError(
                    "its header was never finished, and counts no samples; write it again, as with "
                    "ffmpeg -i old.wav new.wav"
                )
            return at + 8
        at += 8 + size + size % 2
    raise BadSampleError("the audio is damaged: its samples cannot be found")


def _check_sphere(file: File, head: bytes) -> None:
    if b"shorten" in head:
        raise BadSampleError("it is SPHERE with shorten compression; convert it with sph2pipe")
    keys = (rb"sample_count", rb"channel_count", rb"sample_n_bytes")
    found = [re.search(rb"\n%b -\w+ (\d{1,18})" % key, head) for key in keys]
    if len(sizes := [int(each[1]) for each in found if each]) == len(keys):
        header = int(head[8:16]) if head[8:16].strip().isdigit() else _HEAD_BYTES
        check_size(file, header + sizes[0] * sizes[1] * sizes[2])
