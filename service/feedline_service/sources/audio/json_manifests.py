"""Manifests of JSON objects, each of which shows by its keys whether it is NeMo's or Lhotse's."""

import math
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import numpy as np

from feedline._errors import DataError
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.sources.audio import lhotse
from feedline_service.sources.audio.utterances import Listing, Rows, Seconds, Utterance, checked
from feedline_service.sources.columnar.json_array import begins_as_an_array, items_of
from feedline_service.sources.columnar.jsonl import parse_object
from feedline_service.sources.spans import Spans, Stretch
from feedline_service.sources.text.lines import LineSplitter

_NEMO_PATH, _TIMES = "audio_filepath", {"offset", "duration"}


class _NemoLine(msgspec.Struct):
    audio_filepath: Annotated[str, msgspec.Meta(min_length=1)]
    duration: Seconds | None = None
    offset: Seconds | None = None


def json_listing(file: Stretch, lines: LineSplitter, limits: Limits) -> Listing:
    unit, spans = ("item", items_of) if begins_as_an_array(file) else ("line", lines.split)
    return Listing(file.path, unit, _rows(file, unit, spans(file), limits))


def _rows(file: Stretch, unit: str, found: Iterable[Spans], limits: Limits) -> Rows:
    for spans in found:
        for offset, length, place in zip(*(np.asarray(s).tolist() for s in spans), strict=True):
            try:
                if excess := limits.excess("max_record_bytes", length):
                    raise BadSampleError(f"it has {excess}")
                yield place, _utterance_in(parse_object(file.read(offset, length)))
            except BadSampleError as error:
                yield place, error.with_traceback(None)
            except DataError as error:
                raise DataError(f"{file.name}, {unit} {place}: {error}") from None


def _utterance_in(document: dict[str, Any]) -> Utterance:
    if _NEMO_PATH in document:
        for key in document.keys() - _TIMES:  # Without one, it would be another stretch.
            if (meant := key.strip().lower()) in _TIMES:
                raise BadSampleError(f"it has the key {key!r}; write {meant!r}")
        line = checked(document, _NemoLine)
        seconds = line.duration or math.inf  # To NeMo, 0 stands for all the rest.
        start = line.offset or 0.0
        return Utterance(line.audio_filepath, document, start, seconds, seconds, by_nemo=True)
    if lhotse.is_cut(document):
        return lhotse.utterance_of(document)
    lhotse.refuse_other_manifests(document)
    raise BadSampleError(f"it has no key {_NEMO_PATH!r}; its keys are {list(document)[:20]}")
