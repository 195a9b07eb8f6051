"""Has the workers learn the frames of a source's videos, each once, however many rows name it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Sample
from feedline_service.media.video import learning
from feedline_service.media.video.table import FrameTable
from feedline_service.sources.field_values import read_value
from feedline_service.sources.jobs import Run, SampleJob, results_of
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.extents import StoredExtent

UNREADABLE = -1
_ROWS_AT_ONCE, _READS_AT_ONCE = 1024, 32


def number_videos(rows: Reader[Any], field: str, report: Callable[[int], None]) -> Array:
    """Each row's video, counted in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    videos = np.empty(len(rows), np.int64)
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        spread: Callable[..., Iterator[Any]] = threads.map if rows.is_remote else map
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            report(start)
            ids = range(len(rows))[start : start + _ROWS_AT_ONCE]
            videos[start : ids.stop] = [
                UNREADABLE if place is None else numbers.setdefault(place, len(numbers))
                for place in spread(partial(_place_of, rows, field), ids)
            ]
    return videos


def _place_of(rows: Reader[Any], field: str, row: int) -> Hashable:
    if (file := read_value(rows, field, row)) is None:
        return None
    return file.place if isinstance(file, StoredExtent) else xxh3_128_digest(bytes(file))


def tables_of(
    rows: Reader[Any], field: str, ids: Array, scan: Scan
) -> Iterator[FrameTable | BadSampleError]:
    """Those of the videos in these rows, in order."""
    source, index = rows.source._for_reading(), rows.index
    job = _Learning(source, index.folder, rows.site, None, field, prefix=index.prefix)
    for part in results_of(job, [Run(ids)], scan):
        yield from part


@dataclass(frozen=True)
class _Learning(SampleJob[Sequence[Any]]):
    field: str

    def take(self, sample: Sample) -> FrameTable:
        return learning.learn(sample[self.field], self.site.limits)

    def joined(self, taken: Sequence[Any], doubts: set[str]) -> Sequence[Any]:
        return taken
