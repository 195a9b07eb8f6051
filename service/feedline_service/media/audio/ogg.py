"""Ogg's pages. Decoders pass over a damaged one in silence, and all that follows comes early."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from feedline_service.core.extents import File, FileReader, read_part
from feedline_service.core.failures import BadSampleError

_MARK = b"OggS\0"
_HEADER = struct.Struct("<5sBqII4sB")
_MOST_PAGE_BYTES, _TAG_BYTES = 65_307, 4096
_CHECKSUM = slice(22, 26)
_BEGINS_A_STREAM = 2
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_JOINED = "it joins several Ogg files, of which one would be heard; part them"


class _Page(NamedTuple):
    flags: int
    time: int
    stream: int
    number: int
    body: bytes
    end: int


def is_plain(file: File) -> bool:
    """Whether it is one stream of Vorbis or Opus. It checks the pages that state its length."""
    headers = list[_Page]()
    for page in _pages(file, 0):
        if page.time > 0:
            break
        headers.append(page._replace(body=page.body[:8]))
    streams = {each.stream for each in headers}
    if len(streams) != 1 or not headers[0].body.startswith((b"\x01vorbis", b"OpusHead")):
        check_pages(file, range(len(file)))
        return False
    # Many recorders never mark the last page as such, so a whole one will do.
    tail = read_part(file, start := max(len(file) - _MOST_PAGE_BYTES, 0), _MOST_PAGE_BYTES)
    if next(_pages(file, start + max(tail.rfind(_MARK), 0))).stream not in streams:
        raise BadSampleError(_JOINED)
    return True


def check_pages(file: File, span: range) -> None:
    """Those within it, and the one before, from whose time a decoder counts."""
    start = max(span.start - _MOST_PAGE_BYTES, 0)
    skipped = read_part(file, start, _MOST_PAGE_BYTES + len(_MARK)).find(_MARK)
    for page in _pages(file, start + max(skipped, 0)):
        if page.end >= span.stop:
            break


def _pages(file: File, at: int) -> Iterator[_Page]:
    reader, numbers, has_sound = FileReader(file), dict[int, int](), False
    reader.seek(at)
    while True:
        page = _next_page(reader)
        if page.flags & _BEGINS_A_STREAM and has_sound:
            raise BadSampleError(_JOINED)
        # A recording of a live stream jumps from its headers to where the listener came in.
        if has_sound and page.number != numbers.get(page.stream, page.number - 1) + 1:
            raise BadSampleError(f"the audio is damaged: a page is missing by byte {page.end:,}")
        numbers[page.stream], has_sound = page.number, has_sound or page.time > 0
        yield page
        if (left := len(file) - page.end) < _TAG_BYTES and _is_trailer(
            read_part(file, page.end, left)
        ):
            return


def _is_trailer(rest: bytes) -> bool:
    return not rest or (rest.startswith((b"TAG", b"APETAGEX", b"\0" * 5)) and _MARK not in rest)


def _next_page(reader: FileReader) -> _Page:
    start, header = reader.tell(), _exactly(_HEADER.size, reader)
    mark, flags, time, stream, number, checksum, count = _HEADER.unpack(header)
    sizes = _exactly(count, reader)
    body = _exactly(sum(sizes), reader)
    header[_CHECKSUM] = bytes(4)
    # Ogg's checksum is zlib's with all bits in the other order, and none inverted.
    found = zlib.crc32((header + sizes + body).translate(_MIRRORED), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    if mark != _MARK or found.to_bytes(4).translate(_MIRRORED) != checksum:
        raise BadSampleError(f"the audio is damaged, in the page at byte {start:,}")
    return _Page(flags, time, stream, number, bytes(body), reader.tell())


def _exactly(count: int, reader: FileReader) -> bytearray:
    if reader.readinto(part := bytearray(count)) < count:
        raise reader.failure or BadSampleError("the audio is cut short, within a page")
    return part
