"""TFRecord and OFRecord files."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline.sources import OFRecord, TFRecord
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.fields.values import conform, declare
from feedline_service.sources.reader import Scan
from feedline_service.sources.records import features, record_framing
from feedline_service.sources.records.mindspore_schema import read_schema
from feedline_service.sources.spans import (
    SpannedReader,
    Spans,
    Stretch,
    is_not_a_side_file,
    scan_spans,
)
from feedline_service.storage.index import Summary

_RECORDS_SURVEYED = 64


class _RecordReader(SpannedReader[TFRecord | OFRecord]):
    framing: ClassVar[record_framing.Framing]
    format: ClassVar[features.FeatureFormat]

    @classmethod
    def scan(cls, source: TFRecord | OFRecord, scan: Scan) -> Summary:
        declared, limit = source.fields, source.limit
        if isinstance(source, TFRecord) and source.schema_file:
            declared, rows = read_schema(
                scan.site.read_file(source.schema_file), source.schema_file
            )
            limit = min(filter(None, (limit, rows)), default=None)
        survey = _Survey(cls.framing, cls.format)

        def split(records: Stretch) -> Iterator[Spans]:
            for spans in cls.framing.split(records, scan.site.limits.max_record_bytes):
                survey.look_at(records, spans)
                yield spans

        found = scan_spans(
            source.path,
            scan,
            limit,
            is_data=lambda name: is_not_a_side_file(name) and not name.endswith((".txt", ".csv")),
            is_compressed=cls.framing.is_compressed,
            split=split,
        )
        if not found.samples:
            return found
        specs, fields = survey.settle(declared)
        documents = {name: spec._document() for name, spec in specs.items()}
        content = digest([found.content, documents])
        return replace(
            found, fields=fields, content=content, private=found.private | {"fields": documents}
        )

    @cached_property
    def _specs(self) -> dict[str, FieldSpec]:
        stored = self.index.summary.private["fields"]
        return {name: FieldSpec._parse(document) for name, document in stored.items()}

    def read(self, sample_id: int, rng: Rng) -> Sample:
        record = self.format.parse(self.framing.unwrap(self.spans.read(sample_id)))
        sample = {}
        for name, spec in self._specs.items():
            if (key := spec.key or name) not in record:
                raise BadSampleError(f"the record has no feature {key!r}")
            sample[name] = conform(features.values_of(record[key]), spec, name)
        return sample

    def name(self, sample_id: int) -> str:
        return "{}, the record at offset {}".format(*self.spans.place(sample_id))


class TFRecordReader(_RecordReader, reads=TFRecord):
    framing, format = record_framing.TFRECORD, features.EXAMPLE


class OFRecordReader(_RecordReader, reads=OFRecord):
    framing, format = record_framing.OFRECORD, features.ONEFLOW


class _Survey:
    """The features of the first records, which settle whatever is not declared."""

    def __init__(self, framing: record_framing.Framing, format: features.FeatureFormat) -> None:
        self._framing, self._format = framing, format
        self._stored: Fields = {}
        self._records = 0
        self._first_fault = ""

    def look_at(self, records: Stretch, spans: Spans) -> None:
        for offset, length, place in zip(*map(np.asarray, spans), strict=True):
            if self._records == _RECORDS_SURVEYED:
                return
            self._records += 1
            try:
                self._note(self._format.parse(self._framing.unwrap(records.read(offset, length))))
            except BadSampleError as error:
                self._first_fault = self._first_fault or f"{records.name}, offset {place}: {error}"

    def _note(self, record: Mapping[str, Any]) -> None:
        for key, feature in record.items():
            values = features.values_of(feature)
            if isinstance(values, np.ndarray):
                if key not in self._stored or self._stored[key].kind is BYTES:
                    self._stored[key] = Field(ARRAY, values.dtype.name, (None,))
            elif len(values) == 1:
                self._stored.setdefault(key, Field(BYTES))
            elif self._stored.get(key, Field(BYTES)).kind is BYTES:
                self._stored[key] = Field(BYTES, shape=(None,))

    def settle(
        self, declared: Mapping[str, FieldSpec] | None
    ) -> tuple[dict[str, FieldSpec], Fields]:
        """A full declaration of each field, so that every record is held to the same types."""
        if not self._stored:
            raise DataError(self._first_fault or "the first records have no features")
        specs, fields = {}, {}
        for name, spec in (declared or dict.fromkeys(sorted(self._stored), FieldSpec())).items():
            if (key := spec.key or name) not in self._stored:
                raise SpecError(
                    f"the records have no feature {key!r}; {suggest(key, self._stored)}"
                )
            fields[name] = field = declare(self._stored[key], spec)
            specs[name] = FieldSpec._parse(
                dict(spec) | {"dtype": field.type_name, "shape": field.shape}
            )
        return specs, fields
