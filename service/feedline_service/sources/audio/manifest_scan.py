"""Copies manifests' rows into the index, so that reading a sample opens only its recording."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from feedline._errors import DataError
from feedline._specs.field_spec import FieldSpec
from feedline.sources import AudioManifest
from feedline_service.core.failures import BadSampleError
from feedline_service.core.ledger import Ledger
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.stretches import SEGMENT
from feedline_service.media.audio.segment import most_seconds
from feedline_service.sources.audio.durations import AUDIO, LONGEST, STATED
from feedline_service.sources.audio.json_manifests import json_listing
from feedline_service.sources.audio.kaldi import RECORDINGS, is_script, kaldi_listing, side_files
from feedline_service.sources.audio.utterances import TEXT_KEY, Listing, Utterance
from feedline_service.sources.columnar.columns import WHOLE_RECORD, Column, with_columns
from feedline_service.sources.columnar.file_columns import FileColumn, with_slashes
from feedline_service.sources.columnar.jsonl import is_jsonl, show_objects
from feedline_service.sources.columnar.jsonl_fields import Census
from feedline_service.sources.columnar.resolving import Resolver
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Spans, Stretch, scan_spans
from feedline_service.sources.text.lines import LineSplitter
from feedline_service.storage.index import Summary
from feedline_service.storage.layouts import FoundFile
from feedline_service.storage.roots import printable

PATHS, ENTRIES, KEYS, FAULTS = "recordings", "entries", "keys", "faults"
MEASURES = {STATED: "stated", LONGEST: "longest"}
"""Their arrays, which have NaN for a bad row."""
WHERE_PATHS_BEGIN = (
    "paths are relative to the manifest's folder, unless root names the folder where they begin"
)
_ROWS_AT_ONCE = 1024
_TAKES = "audio_manifest reads NeMo's JSON Lines, Lhotse's cuts and Kaldi's wav.scp"


class Entry(msgspec.Struct, array_like=True):
    """What the index keeps of a row, beside its path, its keys and any fault."""

    id: str
    start: float
    seconds: float
    channels: tuple[int, ...]
    by_nemo: bool


def scan_manifests(source: AudioManifest, scan: Scan) -> Summary:
    with contextlib.closing(manifests := _Manifests(source, scan)):
        found = scan_spans(
            source.path,
            scan,
            source.limit,
            is_data=lambda name: name == RECORDINGS or is_jsonl(name),
            split=manifests.split,
            preview=manifests.preview,
            digests_values=True,
        )
    scan.index.drop("spool")
    return manifests.summary(found) if found.samples else found


@dataclass
class _Tally:
    count: int = 0
    first: str = ""

    def add(self, example: str) -> None:
        self.count, self.first = self.count + 1, self.first or example


class _Manifests:
    _census: Census
    """Made from the first rows."""

    def __init__(self, source: AudioManifest, scan: Scan) -> None:
        self._source, self._scan = source, scan
        self._resolver = Resolver(source, scan)
        self._resolver.refuse_idle_indexing()
        declared = self._resolver.as_stored(source).fields or {TEXT_KEY: FieldSpec(dtype="text")}
        others = {name: spec for name, spec in declared.items() if name != AUDIO}
        self._others = source.model_copy(update={"fields": others})
        self._keys = {spec.key or name for name, spec in others.items()}
        self._tops = {key[:at] for key in self._keys for at, c in enumerate(f"{key}.") if c == "."}
        self._files = FileColumn(PATHS, source.root, scan)
        self._lines = LineSplitter(scan.ledger, source.limit, keep_spaces=False)
        self._side_files: set[str] = set()
        self._listings: dict[str, Listing] = {}
        self._rows, self._unknown = 0, set[str]()
        self._bad, self._textless, self._has_text = _Tally(), _Tally(), False

    def preview(self, files: list[FoundFile], scan: Scan) -> None:
        self._side_files = side_files(files)

    def split(self, file: Stretch) -> Iterator[Spans]:
        if not file.is_named and file.path in self._side_files:
            return
        if is_script(file.path):
            listing = kaldi_listing(file, self._keys, self._scan)
        else:
            listing = json_listing(file, self._lines, self._scan.site.limits)
        self._listings[file.path], self._resolver.unit = listing, listing.unit
        kept = islice(listing.rows, self._source.limit and self._source.limit - self._rows)
        is_proven = False
        while rows := list(islice(kept, _ROWS_AT_ONCE)):
            places, utterances = [place for place, _ in rows], [each for _, each in rows]
            is_proven = is_proven or any(isinstance(each, Utterance) for each in utterances)
            if not is_proven:
                raise DataError(f"{_place(listing, places[0])}: {utterances[0]}; {_TAKES}")
            self._store(listing, places, utterances)
            yield Spans.of_rows(np.array(places))

    def close(self) -> None:
        for listing in self._listings.values():
            listing.rows.close()

    def _store(
        self, listing: Listing, places: list[int], rows: list[Utterance | BadSampleError]
    ) -> None:
        index, faults = self._scan.index, list[str]()
        utterances = [each if isinstance(each, Utterance) else Utterance("", {}) for each in rows]
        for place, row, each in zip(places, rows, utterances, strict=True):
            fault = each.text_fault * (TEXT_KEY in self._keys) if row is each else str(row)
            faults.append(fault)
            has_text = each.keys.get(TEXT_KEY) is not None
            self._has_text = self._has_text or has_text or bool(each.text_fault)
            if fault:
                self._bad.add(f"{_place(listing, place)}: {fault}")
            elif not has_text:
                self._textless.add(_place(listing, place))
        paths = [with_slashes(each.path) for each in utterances]
        index.extend_blobs(PATHS, map(str.encode, paths))
        self._files.add(paths, listing.file, places, listing.unit)
        entries = (Entry(u.id, u.start, u.seconds, u.channels, u.by_nemo) for u in utterances)
        index.extend_blobs(ENTRIES, map(msgspec.msgpack.encode, entries))
        index.extend_blobs(FAULTS, (fault.encode(errors="replace") for fault in faults))
        is_bad = list(map(bool, faults))
        self._store_measure(STATED, [each.stated for each in utterances], is_bad)
        longest = [most_seconds(each.start, each.seconds, each.by_nemo) for each in utterances]
        self._store_measure(LONGEST, longest, is_bad)
        self._store_keys([each.keys for each in utterances], listing.file, places)
        self._rows += len(rows)
        self._scan.check_spool()

    def _store_measure(self, by: str, seconds: list[float], is_bad: list[bool]) -> None:
        self._scan.index.extend(MEASURES[by], known := np.where(is_bad, np.nan, seconds), "float64")
        if np.isinf(known).any():
            self._unknown.add(by)

    def _store_keys(self, documents: list[dict[str, Any]], file: str, places: list[int]) -> None:
        if not self._rows:  # No release has read manifests, so there is nothing to correct.
            self._census = Census(self._others, list(filter(None, documents)), Ledger())
        for document in filter(None, documents if self._keys else ()):
            self._census.add(document)
        show_objects(self._resolver, documents, file, places)
        if WHOLE_RECORD not in self._keys:
            documents = [{k: each[k] for k in each if k in self._tops} for each in documents]
        self._scan.index.extend_blobs(KEYS, map(msgspec.json.encode, documents))

    def summary(self, found: Summary) -> Summary:
        has_others = self._keys if self._source.fields else self._has_text
        columns = self._census.columns() if has_others else []
        warnings = self._files.about_missing("recordings", WHERE_PATHS_BEGIN)
        warnings += self._census.warnings(columns) if has_others else ()
        warnings += self._about_bad_rows(any(column.key == TEXT_KEY for column in columns))
        columns = [c._replace(how=None) if c.name in self._resolver.keys else c for c in columns]
        arrays = [name + end for name in (PATHS, ENTRIES, KEYS) for end in ("", ".ends")]
        # The durations show which rows are bad, so a fault can be reworded.
        content = self._scan.index.digest_of(*arrays, f"{PATHS}.sizes", MEASURES[STATED])
        private = {
            "is_remote": self._files.is_remote,
            "listings": {path: [each.file, each.unit] for path, each in self._listings.items()},
            "measures": [by for by in MEASURES if by not in self._unknown],
        }
        found = replace(found, private=found.private | private)
        columns = [Column(AUDIO, AUDIO, Field(SEGMENT)), *columns]
        return self._resolver.amended(with_columns(found, columns, content, warnings=warnings))

    def _about_bad_rows(self, reads_text: bool) -> Iterator[str]:
        if count := self._bad.count:
            yield f"{count:,} utterance(s) are bad samples, such as {self._bad.first}"
        if reads_text and (count := self._textless.count):
            yield (
                f"{count:,} utterance(s) have no text, and so are bad samples, such as "
                f"{self._textless.first}; to do without text, write fields: [audio]"
            )


def _place(listing: Listing, place: int) -> str:
    return f"{printable(listing.file)}, {listing.unit} {place}"
