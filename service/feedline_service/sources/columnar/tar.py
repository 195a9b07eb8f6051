"""Where the files in a tar archive lie. The tarfile module takes several times as long to say."""

import tarfile
from collections.abc import Iterator
from typing import NamedTuple

from feedline._errors import DataError
from feedline_service.sources.spans import Stretch, refuse_other_format

_BLOCK = 512
_MAX_EXTENSION_BYTES = 1 << 20
_FILES, _HARD_LINK, _SOFT_LINK, _WITHOUT_DATA = b"0\x007", b"1", b"2", b"123456"
_GNU_SPARSE, _GLOBAL_HEADER = b"S", b"g"
_PAX_SPARSE = frozenset({b"GNU.sparse.size", b"GNU.sparse.realsize"})
_BYTES_AT_ONCE = 1 << 22
_GNU_LONG = {b"L": b"path", b"K": b"linkpath"}


class Member(NamedTuple):
    name: bytes
    offset: int
    size: int
    same_as: bytes | None = None
    """For a hard link, the earlier member that has its bytes. Empty for a symbolic link."""


class SparseMember(NamedTuple):
    """A file that was packed without its runs of zeros, and so lies nowhere whole."""

    name: bytes
    size: int
    blocks: Iterator[bytes]


class NoFile(NamedTuple):
    """A folder, a device, or the like."""

    name: bytes


def members_of(archive: Stretch) -> Iterator[Member | SparseMember | NoFile]:
    """Ustar, pax and GNU archives, and several of them joined end to end."""
    offset, is_closed = 0, False
    overrides: dict[bytes, bytes] = {}
    first_header = 0  # Of the member in hand, which may have several.
    while offset < archive.size:
        header, start = archive.read(offset, _BLOCK), offset + _BLOCK
        if is_closed := not header.strip(b"\0"):
            offset = start
            continue
        first_header = first_header if overrides else offset
        try:
            kind, size = header[156:157], _size_in(header)
            size = 0 if kind in _WITHOUT_DATA else _whole(overrides.get(b"size", size))
            if start + size > archive.size:
                raise ValueError("it ends early")
            if kind == b"x" or kind in _GNU_LONG:
                data = archive.read(start, min(size, _MAX_EXTENSION_BYTES))
                overrides |= _pax(data) if kind == b"x" else {_GNU_LONG[kind]: _text(data)}
            else:
                name = overrides.get(b"path") or _name_in(header)
                if kind == _GNU_SPARSE or not _PAX_SPARSE.isdisjoint(overrides):
                    entry = _tarfile_at(archive, first_header).next()
                    if not (entry and entry.issparse()):
                        raise ValueError("a sparse member's map is of an unknown form")
                    start = entry.offset_data - archive.start if kind == _GNU_SPARSE else start
                    blocks = _expanded(archive, first_header, entry)
                    yield SparseMember(overrides.get(b"GNU.sparse.name", name), entry.size, blocks)
                elif kind in _FILES:
                    yield Member(name, start, size)
                elif kind == _HARD_LINK:
                    target = overrides.get(b"linkpath") or _text(header[157:257])
                    yield Member(name, start, 0, target)
                elif kind == _SOFT_LINK:
                    yield Member(name, start, 0, b"")
                elif kind != _GLOBAL_HEADER:
                    yield NoFile(name)
                overrides = {}
        except (ValueError, IndexError, tarfile.TarError) as error:
            refuse_other_format(archive)
            fault = f"is damaged at byte {offset:,}" if offset else "is not a whole tar archive"
            raise DataError(f"{archive.name} {fault}: {error}") from None
        offset = start + -(-size // _BLOCK) * _BLOCK
    if not is_closed:  # Else a cut between two members would lose the rest unseen.
        raise DataError(
            f"{archive.name} ends early: its {archive.size:,} bytes lack a tar archive's end mark; "
            "fetch it again, or close the writer that makes it"
        )


def _tarfile_at(archive: Stretch, offset: int) -> tarfile.TarFile:
    """The module knows all four forms of sparse member, and those are rare."""
    archive.file.seek(archive.start + offset)
    return tarfile.TarFile(fileobj=archive.file)


def _expanded(archive: Stretch, offset: int, entry: tarfile.TarInfo) -> Iterator[bytes]:
    try:
        file = _tarfile_at(archive, offset).extractfile(entry)
        while file and (block := file.read(_BYTES_AT_ONCE)):
            yield block
    except tarfile.TarError as error:
        raise DataError(f"{archive.name} is damaged at byte {offset:,}: {error}") from None


def _size_in(header: bytes) -> int:
    if len(header) < _BLOCK:
        raise ValueError("it ends early")
    # The checksum counts its own place as spaces. Zeros add nothing, and are most of a header.
    checksum = sum(header.translate(None, b"\0")) - sum(header[148:156]) + 8 * ord(" ")
    if header[148:156].strip(b"\0 ").lstrip(b"0") != b"%o" % checksum:
        raise ValueError("a header's checksum is wrong")
    if header[124] == 0x80:
        return int.from_bytes(header[125:136])
    return int(_text(header[124:136]).strip() or b"0", 8)


def _whole(size: bytes | int) -> int:
    if (number := int(size)) < 0:
        raise ValueError("a size is negative")
    return number


def _name_in(header: bytes) -> bytes:
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return (_text(header[345:500]) + b"/" if has_prefix else b"") + _text(header[:100])


def _text(padded: bytes) -> bytes:
    return padded.partition(b"\0")[0]


def _pax(data: bytes) -> dict[bytes, bytes]:
    """Records of the form `length key=value`, each with a line end."""
    records, start = {}, 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        if (end := start + int(data[start:space])) <= space:
            raise ValueError("an extended header is malformed")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records
