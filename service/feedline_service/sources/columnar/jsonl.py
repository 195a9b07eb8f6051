"""One JSON object a line."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline.sources import Jsonl
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.values import declare
from feedline_service.sources.columnar import json_values
from feedline_service.sources.columnar.columns import (
    Column,
    ColumnReader,
    usual,
    wanted,
    with_columns,
)
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Spans, Stretch, scan_spans, with_extension
from feedline_service.sources.text.lines import LineSplitter
from feedline_service.storage.index import Summary

_LINES_SURVEYED = 1000
_BYTES_SURVEYED = 16 << 20
_SIDE_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class JsonlReader(ColumnReader[Jsonl], reads=Jsonl):
    @classmethod
    def scan(cls, source: Jsonl, scan: Scan) -> Summary:
        first, lines = _FirstLines(), LineSplitter(scan.ledger, source.limit, keep_spaces=False)

        def split(text: Stretch) -> Iterator[Spans]:
            for spans in lines.split(text):
                first.take(text, spans)
                yield spans

        found = scan_spans(source.path, scan, source.limit, is_data=_is_jsonl, split=split)
        if not found.samples:
            return found
        if len(first.objects) * 10 < first.lines:
            raise DataError(f"{first.fault}; each line must be one whole JSON object")
        survey = json_values.Survey(first.objects)
        counts = {} if source.fields else {key: survey.look_at(key)[1] for key in survey.keys}
        keys, warnings = usual(counts, len(first.objects))
        columns = []
        for name, key, spec in wanted(source.fields, keys, {}):
            field = declare(survey.type_of(key, spec, "the first lines have no key"), spec)
            columns.append(Column(name, key, field, json_values.wish_of(spec, field)))
        return with_columns(found, columns, found.content, warnings=warnings)

    def values(self, sample_id: int, columns: list[Column]) -> list[Any]:
        line = _parse_object(self.spans.read(sample_id))
        return [json_values.value_at(line, column.key, column.how) for column in columns]

    def name(self, sample_id: int) -> str:
        return "{}, line {}".format(*self.spans.place(sample_id))


def _is_jsonl(name: str) -> bool:
    return with_extension(".jsonl", ".ndjson", ".json", ".jl")(name) and name not in _SIDE_FILES


def _parse_object(line: bytes) -> dict[str, Any]:
    if not isinstance(document := json_values.parse(line), dict):
        raise BadSampleError("it is not a JSON object")
    return document


class _FirstLines:
    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.lines, self._bytes, self.fault = 0, 0, ""

    def take(self, text: Stretch, spans: Spans) -> None:
        for offset, length, number in zip(*map(np.asarray, spans), strict=True):
            if self.lines == _LINES_SURVEYED or self._bytes > _BYTES_SURVEYED:
                return
            self.lines, self._bytes = self.lines + 1, self._bytes + length
            try:
                if text.read(offset, 1) == b"[":  # It may be a whole dataset, too large to parse.
                    raise BadSampleError("it is a JSON list")
                self.objects.append(_parse_object(text.read(offset, length)))
            except BadSampleError as error:
                self.fault = self.fault or f"{text.name}, line {number}: {error}"
