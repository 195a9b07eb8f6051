"""Windows of videos as samples. A member's row is picked once for each of its windows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from feedline._specs.explain import misplaced, suggest
from feedline._wire.tensors import Array
from feedline.sources import Clips
from feedline_service.core.digests import digest
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.stretches import EXCERPT
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.media.video.excerpt import Excerpt
from feedline_service.sources.composite.base import CompositeReader, Layout, Members
from feedline_service.sources.names import Name
from feedline_service.sources.reader import Reader, Scan, reopened
from feedline_service.sources.video.cutting import TABLES, VIDEOS, WINDOWS, Cutter
from feedline_service.sources.video.windows import window_name
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.site import Site


class ClipsReader(CompositeReader[Clips], reads=Clips):
    _learnt = (TABLES, f"{TABLES}.ends", VIDEOS)

    def __init__(self, source: Clips, index: Index, site: Site) -> None:
        super().__init__(source, index, _leaving_unread(source, site))
        self._windows = index[WINDOWS].reshape(-1, 2)

    @classmethod
    def scan_spreads(cls, source: Clips) -> bool:
        return True

    @classmethod
    def _lay_out(cls, source: Clips, members: Members, scan: Scan) -> Layout:
        (member,) = members
        if member.quotas:
            raise misplaced(
                "clips takes each video once, so weights would be lost; put clips inside the mix "
                "or the balanced source",
                ("source",),
            )
        summary = member.index.summary
        fields = _fields_of(source, summary.fields)
        cutter = Cutter(source, reopened(member, _leaving_unread(source, scan.site)), scan)
        picked = cutter.store()
        classes = summary.about.get("classes", {})
        return Layout(fields, classes, None, picked, warnings=cutter.warnings)

    @classmethod
    def scan(cls, source: Clips, scan: Scan) -> Summary:
        found = super().scan(source, scan)
        return replace(found, content=digest([found.content, source.field, source.window_field]))

    def read(self, sample_id: int, rng: Rng) -> Sample:
        source, window, (_, row) = self.source, self._windows[sample_id], self._find(sample_id)
        sample = self.members[0].read(row, rng)
        table = self.index.view(TABLES, self.index[VIDEOS].item(row)) if source.seconds else b""
        own = {source.field: Excerpt(sample[source.field], window.item(0), window.item(1), table)}
        return sample | own | ({source.window_field: window.copy()} if source.window_field else {})

    @cached_property
    def slice_types(self) -> None:
        return None

    def leaves(self) -> Iterator[tuple[Reader[Any], Array | None]]:
        yield self, None

    def indexed_values(self, field: str) -> Iterable[Any] | None:
        if field == self.source.window_field:
            return self._windows
        return None if field == self.source.field else super().indexed_values(field)

    def name(self, sample_id: int) -> str:
        return f"{super().name(sample_id)}, {window_name(*self._windows[sample_id])}"

    def portable_name(self, sample_id: int) -> Name:
        name = super().portable_name(sample_id)
        return name._replace(own=f"{name.own}, {window_name(*self._windows[sample_id])}")


def _leaving_unread(source: Clips, site: Site) -> Site:
    return replace(site, unread=site.unread | {source.field})


def _fields_of(source: Clips, theirs: Fields) -> Fields:
    if (field := theirs.get(name := source.field)) is None:
        raise misplaced(f"the source has no field {name!r}; {suggest(name, theirs)}", ("field",))
    if field.kind is not BYTES or field.shape:
        advice = ""
        if field.is_strings:
            needed = "shape: []" if field.shape else "dtype: file" if field.kind is TEXT else ""
            advice = f"; declare {needed} for it in the source's fields"
        raise misplaced(f"{name!r} is not one video's file{advice}", ("field",))
    fields = theirs | {name: Field(EXCERPT)}
    if window := source.window_field:
        if window in theirs:
            raise misplaced(f"there is a field {window!r} already; name another", ("window_field",))
        fields[window] = Field(ARRAY, "float64", (2,))
    return fields
