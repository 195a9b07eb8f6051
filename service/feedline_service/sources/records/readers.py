"""TFRecord and OFRecord files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from feedline._specs.field_spec import FieldSpec
from feedline.sources import OFRecord, TFRecord
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.fields.values import blank_of, conform, is_blank
from feedline_service.sources.reader import Scan
from feedline_service.sources.records import features, record_framing
from feedline_service.sources.records.mindspore_schema import read_schema
from feedline_service.sources.records.survey import Survey
from feedline_service.sources.spans import (
    SpannedReader,
    Spans,
    Stretch,
    is_not_a_side_file,
    scan_spans,
)
from feedline_service.storage.index import Summary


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
        survey = Survey(cls._parse, declared, limit)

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
        specs, fields, optional = survey.settle(scan.ledger)
        documents = {name: spec._document() for name, spec in specs.items()}
        content = digest([found.content, documents])
        private = (
            found.private | {"fields": documents} | ({"optional": optional} if optional else {})
        )
        return replace(found, fields=fields, content=content, private=private)

    @classmethod
    def _parse(cls, span: bytes) -> features.Record:
        return cls.format.parse(cls.framing.unwrap(span))

    @cached_property
    def _specs(self) -> dict[str, FieldSpec]:
        stored = self.index.summary.private["fields"]
        return {name: FieldSpec._parse(document) for name, document in stored.items()}

    def read(self, sample_id: int, rng: Rng) -> Sample:
        record, summary = self._parse(self.spans.read(sample_id)), self.index.summary
        sample = {}
        for name, spec in self._specs.items():
            shape = spec.shape or ()
            value = record.value(spec.key or name, flat=len(shape) != 2)
            if value is None and name not in summary.private.get("optional", ()):
                raise BadSampleError(
                    f"the record has no feature {spec.key or name!r}; if it is a list that may be "
                    "empty, declare shape: [null]"
                )
            if value is None or (is_blank(value) and shape == (None, None)):
                sample[name] = blank_of(summary.fields[name])
            else:
                sample[name] = conform(value, spec, name)
        return sample

    def name(self, sample_id: int) -> str:
        return "{}, the record at offset {}".format(*self.spans.place(sample_id))


class TFRecordReader(_RecordReader, reads=TFRecord):
    framing, format = record_framing.TFRECORD, features.EXAMPLE


class OFRecordReader(_RecordReader, reads=OFRecord):
    framing, format = record_framing.OFRECORD, features.ONEFLOW
