"""One JSON object a line, or one array of objects."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._specs.field_spec import FieldSpec
from feedline.sources import Jsonl
from feedline_service.core.failures import BadSampleError
from feedline_service.core.ledger import Ledger
from feedline_service.fields.values import conform
from feedline_service.sources.columnar import json_values
from feedline_service.sources.columnar.columns import (
    WHOLE_RECORD,
    Column,
    check_guess,
    with_columns,
)
from feedline_service.sources.columnar.json_array import (
    begins_as_an_array,
    ends_as_an_array,
    items_of,
)
from feedline_service.sources.columnar.json_moulds import counted_objects
from feedline_service.sources.columnar.jsonl_fields import Census
from feedline_service.sources.columnar.resolving import Resolver, TableReader
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Spans, Stretch, scan_spans, with_extension
from feedline_service.sources.text.lines import LineSplitter
from feedline_service.storage.index import Summary
from feedline_service.storage.roots import printable

_LINES_SURVEYED = 1000
_BYTES_SURVEYED = 16 << 20
_ONE_EACH = "each line must be one whole JSON object"
_UNASKED = "to read an array such as {}, name the files in path, or give a pattern such as *.json"
_CUT = "if {} is one JSON array, it is cut short"
_SIDE_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class JsonlReader(TableReader[Jsonl], reads=Jsonl):
    @classmethod
    def scan(cls, source: Jsonl, scan: Scan) -> Summary:
        resolver = Resolver(source, scan)
        resolver.refuse_idle_indexing()
        lines = _Lines(resolver.as_stored(source), scan.ledger, resolver)
        found = scan_spans(source.path, scan, source.limit, is_data=is_jsonl, split=lines.split)
        if not found.samples:
            return found
        if lines.arrays:
            found.private["json_arrays"] = lines.arrays
        columns = lines.census.columns()
        warnings = [*lines.census.warnings(columns), *filter(None, [lines.doubt])]
        if lines.arrays and lines.has_lines:
            array = printable(lines.arrays[0])
            warnings.append(f"the items of arrays such as {array} are read beside files of lines")
        columns = [c._replace(how=None) if c.name in resolver.keys else c for c in columns]
        return resolver.amended(with_columns(found, columns, found.content, warnings=warnings))

    def values(self, sample_id: int, columns: list[Column]) -> Iterator[Any]:
        return values_in(self.spans.read(sample_id), columns, self.source.fields or {})

    @property
    def span_decides_sample(self) -> bool:
        return not self.meanings

    @cached_property
    def _arrays(self) -> set[str]:
        return set(self.index.summary.private.get("json_arrays", ()))

    def _unit_of(self, sample_id: int) -> str:
        return "item" if self.spans.path(sample_id) in self._arrays else "line"


def values_in(
    text: bytes, columns: list[Column], declared: Mapping[str, FieldSpec]
) -> Iterator[Any]:
    line = parse_object(text)
    for name, key, field, wish in columns:
        if key == WHOLE_RECORD:
            yield text.decode("utf-8-sig")
            continue
        value = json_values.value_at(line, key, wish)
        if field.dtype != "float64":  # The census warns of what that rounds.
            check_guess(value, name, field, declared)
        yield conform(value, declared[name], name) if wish == "list" else value


def show_objects(
    resolver: Resolver, objects: Iterable[dict[str, Any] | None], table: str, places: list[int]
) -> None:
    """None stands for one that cannot be read."""
    values: dict[str, list[Any]] = {name: [None] * len(places) for name in resolver.keys}
    for row, document in enumerate(objects):
        for name, key in resolver.keys.items():
            with contextlib.suppress(BadSampleError):
                values[name][row] = json_values.value_at(document or {}, key)
    for name, column in values.items():
        resolver.add(name, column, table, places)


def is_jsonl(name: str) -> bool:
    return with_extension(".jsonl", ".ndjson", ".json", ".jl")(name) and name not in _SIDE_FILES


def parse_object(line: bytes) -> dict[str, Any]:
    if not isinstance(document := json_values.parse(line), dict):
        raise BadSampleError("it is not a JSON object")
    return document


def _lines_at(text: Stretch, offsets: list[int], lengths: list[int]) -> Iterator[bytes]:
    """Only the first can begin before the block that was just split, and be a whole dataset."""
    if lengths[0] <= _BYTES_SURVEYED or text.read(offsets[0], 1) != b"[":
        yield text.read(offsets[0], lengths[0])
    start = offsets[0] + lengths[0] if len(offsets) == 1 else offsets[1]
    block = text.read(start, offsets[-1] + lengths[-1] - start)
    for offset, length in zip(offsets[1:], lengths[1:], strict=True):
        yield block[offset - start : offset - start + length]


class _Lines:
    """Keeps the first objects, and shows the census all that it needs to see."""

    def __init__(self, source: Jsonl, ledger: Ledger, resolver: Resolver) -> None:
        self._source, self._ledger, self._resolver = source, ledger, resolver
        self.arrays: list[str] = []
        self._unresolved = source.limit or sys.maxsize
        self._splitter = LineSplitter(ledger, source.limit, keep_spaces=False)
        self._first: list[dict[str, Any] | None] = []
        self._count, self._first_bytes, self._fault = 0, 0, ""
        self.has_lines, self.doubt = False, ""

    def split(self, text: Stretch) -> Iterator[Spans]:
        for spans in self._samples_of(text):
            if self._is_at_first or self.census.needs_all:
                self._take(text, spans)
            if self._resolver.keys:
                self._show_resolver(text, spans)
            yield spans

    def _samples_of(self, text: Stretch) -> Iterator[Spans]:
        """An array in a folder of lines may well be no data, and releases took none for it."""
        if begins_as_an_array(text):
            if (is_whole := ends_as_an_array(text)) and text.is_named:
                self.arrays.append(text.path)
                self._resolver.unit = "item"
                return items_of(text)
            self.doubt = self.doubt or (_UNASKED if is_whole else _CUT).format(text.name)
        self.has_lines = True
        self._resolver.unit = "line"
        return self._splitter.split(text)

    def _show_resolver(self, text: Stretch, spans: Spans) -> None:
        offsets, lengths, numbers = (np.asarray(s)[: self._unresolved].tolist() for s in spans)
        self._unresolved -= len(numbers)
        objects = map(partial(self._object_at, text), offsets, lengths, numbers)
        show_objects(self._resolver, objects, text.path, numbers)

    @property
    def _is_at_first(self) -> bool:
        return len(self._first) < _LINES_SURVEYED and self._first_bytes <= _BYTES_SURVEYED

    def _take(self, text: Stretch, spans: Spans) -> None:
        offsets, lengths, numbers = (np.asarray(each).tolist() for each in spans)
        taken, before = 0, self._count
        self._count += len(offsets)
        while taken < len(offsets) and self._is_at_first:
            self._first.append(
                self._object_at(text, offsets[taken], lengths[taken], numbers[taken])
            )
            self._first_bytes += lengths[taken]
            taken += 1
        rest = slice(taken, self._source.limit and max(0, self._source.limit - before))
        if offsets[rest] and self.census.needs_all:
            for document, times in counted_objects(_lines_at(text, offsets[rest], lengths[rest])):
                self.census.add(document, times)

    def _object_at(
        self, text: Stretch, offset: int, length: int, number: int
    ) -> dict[str, Any] | None:
        try:
            # It may be a whole dataset, too large to parse.
            if text.read(offset, 1) == b"[":
                raise BadSampleError("it is a JSON list")
            return parse_object(text.read(offset, length))
        except BadSampleError as error:
            self._fault = self._fault or f"{text.name}, {self._resolver.unit} {number}: {error}"
            return None

    @cached_property
    def census(self) -> Census:
        """For once the first lines have been taken."""
        objects = [each for each in self._first if each is not None]
        if len(objects) * 10 < len(self._first):
            raise DataError("; ".join(filter(None, [self._fault, _ONE_EACH, self.doubt])))
        census = Census(self._source, objects, self._ledger)
        for document in self._first[: self._source.limit]:
            if document is not None:
                census.add(document)
        return census
