"""Lets a filter judge how long a sample's recording lasts, though that is no field."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.stretches import Stretches
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.audio.waveforms import seconds_of
from feedline_service.sources.audio.durations import AUDIO, STATED, durations_of
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import Reader, Scan

DURATION = "duration"


class ValuesWithDuration(FieldValues):
    """A source's own field of that name comes first."""

    def __init__(self, reader: Reader[Any], scan: Scan) -> None:
        super().__init__(reader, scan.report)
        self._scan, self._fields = scan, reader.index.summary.fields
        self._has_read_headers = False

    def _is_measured(self, name: str) -> bool:
        return name == DURATION and AUDIO in self._fields and DURATION not in self._fields

    @property
    def _rate(self) -> int:
        """Of a waveform. 0 for a file, which states its own."""
        return (sound.fixed_rate or 0) if (sound := self._fields[AUDIO].sound) else 0

    def type_of(self, name: str) -> Field:
        if not self._is_measured(name):
            return super().type_of(name)
        audio = self._fields[AUDIO]
        is_file = (audio.kind is BYTES and not audio.shape) or isinstance(audio.kind, Stretches)
        if not (is_file or self._rate):
            raise SpecError(
                f"{AUDIO!r} is not one recording, so it has no duration; in the source's fields, "
                "declare dtype: file for a path, shape: [] for a record's bytes, or sample_rate "
                "for an array"
            )
        return Field(ARRAY, "float64")

    def is_indexed(self, name: str) -> bool:
        if self._is_measured(name):
            return self.reader.indexed_measures(STATED) is not None
        return super().is_indexed(name)

    def _raw_chunks(self, name: str, wanted: Array) -> Iterator[tuple[Array, Any]]:
        if not self._is_measured(name):
            yield from super()._raw_chunks(name, wanted)
            return
        ids = np.flatnonzero(wanted)
        if (stated := self.reader.indexed_measures(STATED)) is None:
            seconds = durations_of(self.reader, AUDIO, self._scan, rate=self._rate, ids=ids)
            self._has_read_headers = not self._rate
        else:
            seconds = stated[ids]
        is_bad = np.isnan(seconds)
        self.unreadable += ids[is_bad].tolist()
        yield ids[~is_bad], seconds[~is_bad]

    def _try(self, sample_id: int) -> None:
        sample = self.reader.read(sample_id, Rng(0, 0, sample_id, 0))
        if self._has_read_headers:
            seconds_of(sample[AUDIO], self.reader.site.limits)
