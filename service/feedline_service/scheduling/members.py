"""Describes the members of a mix, so that a loader can find them again in another mix."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

from feedline._specs.explain import Place, misplaced, spell
from feedline._wire.fingerprint import Fingerprint
from feedline.sources import Mix
from feedline_service.core.digests import digest
from feedline_service.scheduling.declarations import checksum_of
from feedline_service.sources.composite.readers import MixReader
from feedline_service.sources.reader import Reader


def members_of(reader: Reader[Any]) -> list[dict[str, Any]]:
    """None, unless it is a mix. A mix within it gives its own members."""
    if not (isinstance(reader.source, Mix) and reader.quotas):
        return []
    counts, members = iter(reader.quotas.counts.tolist()), []
    for name, place, member in _innermost(reader, None, ()):
        sizes = member.quotas.sizes.tolist() if member.quotas else [len(member)]
        data = digest([member.index.summary.content, sizes, member.source._code_version()])
        entry = {
            "name": name,
            "place": spell(place),
            "fingerprint": Fingerprint.of(data, "", "", checksum=checksum_of(member)).data,
            "samples": len(member),
            "tokens": member.token_count,
            "counts": list(islice(counts, len(sizes))),
        }
        members.append(entry)
    for shared, count in Counter(filter(None, (each["name"] for each in members))).items():
        if count > 1:
            reason = f"mixes within this one each have a member {shared!r}; give this one names too"
            raise misplaced(reason, ("source", "names"))
    return members


def _innermost(
    reader: Reader[Any], name: str | None, place: Place
) -> Iterator[tuple[str | None, Place, Reader[Any]]]:
    if not isinstance(mix := reader.source, Mix):
        yield name, place, reader
        return
    for number, member in enumerate(cast(MixReader, reader).members):
        own = mix.names[number] if mix.names else None
        whole = f"{name}/{own}" if name and own else own
        yield from _innermost(member, whole, (*place, "sources", number))
