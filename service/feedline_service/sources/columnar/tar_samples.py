"""Which members of a shard make samples, and where their bytes lie."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedline._errors import DataError
from feedline_service.sources.columnar.tar import NoFile, SparseMember, members_of
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Stretch
from feedline_service.storage.roots import printable

EXPANDED = "expanded"
"""The index's array of sparse members, with their zeros put back."""
_METADATA = re.compile(rb"(\./)?__[^/]*__($|/)")  # What the webdataset library passes over.


class Place(NamedTuple):
    offset: int
    size: int
    is_expanded: bool = False


def sample_members(shard: Stretch, scan: Scan) -> Iterator[tuple[bytes, bytes, Place]]:
    """Each member's sample, extension and place. Those that belong to no sample are counted."""
    places: dict[bytes, Place | None] = {}
    for member in members_of(shard):
        name = member.name
        if isinstance(member, NoFile):
            scan.ledger.leave_out("members that are folders or devices", _named(shard, name))
            continue
        if isinstance(member, SparseMember):
            place: Place | None = _expand(member, scan)
        elif member.same_as is None:
            place = Place(member.offset, member.size)
        else:
            place = places.get(member.same_as)
        places[name] = place
        folder, slash, base = name.rpartition(b"/")
        stem, _, extension = base.partition(b".")
        if base.startswith(b".") or name.startswith(b"__MACOSX/"):
            scan.ledger.leave_out("members that are hidden or the system's", _named(shard, name))
        elif not extension:
            scan.ledger.leave_out("members with no extension", _named(shard, name))
        elif _METADATA.match(name):
            scan.ledger.leave_out("members that are a shard's metadata", _named(shard, name))
            scan.ledger.corrected("members such as __meta__/ are no samples")
        elif place:
            if place.is_expanded:
                scan.ledger.corrected("sparse members are read whole")
            yield folder + slash + stem, extension, place
        else:
            raise DataError(
                f"{shard.name} holds only a link for {printable(name)}; "
                "pack it with tar --dereference --hard-dereference"
            )


def bytes_at(place: Place, shard: Stretch, scan: Scan) -> bytes:
    if not place.is_expanded:
        return shard.read(place.offset, place.size)
    with scan.index.reopen(EXPANDED) as file:
        file.seek(place.offset)
        return file.read(place.size)


def _expand(member: SparseMember, scan: Scan) -> Place:
    scan.check_spool(member.size)
    start = scan.index.size_of(EXPANDED)
    scan.index.extend(EXPANDED, [], np.uint8)
    for block in member.blocks:
        scan.index.extend(EXPANDED, np.frombuffer(block, np.uint8), np.uint8)
    return Place(start, member.size, is_expanded=True)


def _named(shard: Stretch, member: bytes) -> str:
    return f"{shard.name}, {printable(member)}"
