"""The utterances that a manifest lists, each a segment of its recording."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from feedline._wire.tensors import Array
from feedline.sources import AudioManifest
from feedline_service.core.failures import BadSampleError
from feedline_service.media.audio.segment import Segment
from feedline_service.sources.audio.durations import AUDIO
from feedline_service.sources.audio.manifest_scan import (
    ENTRIES,
    FAULTS,
    KEYS,
    MEASURES,
    PATHS,
    WHERE_PATHS_BEGIN,
    Entry,
    scan_manifests,
)
from feedline_service.sources.columnar.columns import Column
from feedline_service.sources.columnar.file_columns import MISSING
from feedline_service.sources.columnar.jsonl import values_in
from feedline_service.sources.columnar.resolving import CopiedTableReader, Meaning
from feedline_service.sources.names import Name
from feedline_service.sources.reader import Scan
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.index import Summary
from feedline_service.storage.roots import printable

_ENTRY = msgspec.msgpack.Decoder(Entry)


class AudioManifestReader(CopiedTableReader[AudioManifest], reads=AudioManifest):
    @classmethod
    def scan(cls, source: AudioManifest, scan: Scan) -> Summary:
        return scan_manifests(source, scan)

    def _stored_meanings(self) -> dict[str, Meaning]:
        """So that the recording is among the files that stamp and name a sample."""
        return {AUDIO: Meaning("file", PATHS)} | super()._stored_meanings()

    def _entry(self, sample_id: int) -> Entry:
        return _ENTRY.decode(self.index.blob(ENTRIES, sample_id))

    def values(self, sample_id: int, columns: list[Column]) -> Iterator[Any]:
        return values_in(self.index.blob(KEYS, sample_id), columns, self.source.fields or {})

    def meant(self, sample_id: int, columns: list[Column]) -> Iterable[Any]:
        if fault := self.index.blob(FAULTS, sample_id):
            raise BadSampleError(fault.decode())
        others = iter(super().meant(sample_id, [c for c in columns if c.name != AUDIO]))
        return [self._segment(sample_id) if c.name == AUDIO else next(others) for c in columns]

    def _segment(self, sample_id: int) -> Segment:
        path = self._located(sample_id, self.index.blob(PATHS, sample_id).decode())
        if (size := self.index[f"{PATHS}.sizes"].item(sample_id)) == MISSING:
            raise BadSampleError(
                f"{printable(path)} was no file when the manifest was indexed; {WHERE_PATHS_BEGIN}"
            )
        file = self.site.file_for(AUDIO, WholeFile(self.site.roots, path, size))
        entry = self._entry(sample_id)
        return Segment(file, entry.start, entry.seconds, entry.channels, entry.by_nemo)

    def indexed_measures(self, by: str) -> Array | None:
        return self.index[MEASURES[by]] if by in self.index.summary.private["measures"] else None

    def name(self, sample_id: int) -> str:
        file, unit = self.index.summary.private["listings"][self.spans.path(sample_id)]
        place = f"{unit} {self.spans.place(sample_id)[1]}"
        return ", ".join([printable(file), place, *self._paths(sample_id)])

    def portable_name(self, sample_id: int) -> Name:
        """Its id. NeMo gives none, so there it is the recording's path and any offset."""
        entry, file = self._entry(sample_id), self.spans.file_name(sample_id)
        if entry.id:
            is_alone = len(self.index.summary.private["listings"]) == 1
            return Name(entry.id) if is_alone else Name(entry.id).within(str(file))
        if not self.index.blob(PATHS, sample_id):
            return Name(f"{file.own}, row {self.spans.place(sample_id)[1]}", True, file.holder)
        name = super().portable_name(sample_id)
        return name._replace(own=f"{name.own}, from {entry.start:.15g} s") if entry.start else name
