"""Cuts a source's rows into windows at indexing, and accounts for those that give none."""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._specs.explain import misplaced
from feedline._wire.tensors import Array
from feedline.sources import Clips
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.media.video.table import FrameTable
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import Reader, Scan, placed_at
from feedline_service.sources.video.tables import UNREADABLE, number_videos, tables_of
from feedline_service.sources.video.windows import Windows, check_stretch
from feedline_service.storage.roots import reading

WINDOWS, TABLES, VIDEOS = "windows", "tables", "videos"
"""The index's arrays: each sample's start and end, each video's frames, and each row's video."""
_FAULTS_NAMED = 3

_Cut = Array | BadSampleError
"""A row's windows, or why it has none."""


class Cutter:
    def __init__(self, source: Clips, rows: Reader[Any], scan: Scan) -> None:
        """`rows` leaves its videos unread."""
        self._source, self._rows, self._scan = source, rows, scan
        self._is_bad = np.zeros(len(rows), bool)
        self._starts = self._seconds_in("start_field", 0.0)
        self._ends = self._seconds_in("end_field", math.inf)
        self._skipped = 0
        self.warnings: list[str] = []

    def store(self) -> Array:
        """Writes the arrays, and gives each window's row."""
        scan, seconds, counts, total = self._scan, self._source.seconds, array("q"), 0
        scan.index.extend(WINDOWS, [], np.float64)
        for row, cut in enumerate(self._windows(seconds) if seconds else self._stretches()):
            if isinstance(cut, BadSampleError):
                self._leave_out(row, cut)
                counts.append(0)
                continue
            cut = cut[: self._source.limit and self._source.limit - total]
            scan.index.extend(WINDOWS, cut, np.float64)
            counts.append(len(cut))
            scan.report(total := total + len(cut))
            if total == self._source.limit:
                break
        if (unnamed := self._skipped - _FAULTS_NAMED) > 0:
            self.warnings.append(f"skipped: {unnamed:,} more samples")
        return np.repeat(np.arange(len(counts)), counts)

    def _seconds_in(self, parameter: str, default: float) -> Array:
        seconds = np.full(len(self._rows), default)
        if not (name := getattr(self._source, parameter)):
            return seconds
        stored = FieldValues(self._rows, self._scan.report)
        with placed_at(parameter):
            field = stored.type_of(name)
        if field.kind not in (ARRAY, None) or field.dtype == "bool":
            raise misplaced(
                f"{name!r} holds {field.type_name}, not seconds; write each as a number such as "
                "75.5, and declare dtype: float64 for it in the source's fields",
                (parameter,),
            )
        for ids, values in stored.chunks(name, np.ones(len(seconds), bool)):
            seconds[ids] = list(map(_number, values))
        self._is_bad[stored.unreadable] = True
        return seconds

    def _stretch(self, row: int) -> tuple[float, float]:
        if self._is_bad[row]:
            with reading(self._rows.name(row)):
                self._rows.read(row, Rng(0, 0, row, 0))  # For its reason.
            raise BadSampleError("it cannot be read")
        check_stretch(start := self._starts.item(row), end := self._ends.item(row))
        return start, end

    def _stretches(self) -> Iterator[_Cut]:
        for row in range(len(self._rows)):
            try:
                yield np.array([self._stretch(row)])
            except BadSampleError as error:
                yield error

    def _windows(self, seconds: float) -> Iterator[_Cut]:
        """A video's rows are all cut when it is learnt, so that its table need not be held."""
        rows, field, scan = self._rows, self._source.field, self._scan
        windows = Windows(seconds, self._source.step or seconds, scan.check_spool)
        videos = number_videos(rows, field, scan.report)
        scan.index.extend(VIDEOS, videos)
        self._is_bad |= videos == UNREADABLE
        order = np.argsort(videos, kind="stable")
        firsts = np.flatnonzero(np.diff(videos[order], prepend=UNREADABLE))
        learnt = zip(
            np.split(order, firsts)[1:], tables_of(rows, field, order[firsts], scan), strict=True
        )
        cuts: dict[int, _Cut] = {}
        for row, stretch in enumerate(self._stretches()):
            while videos[row] != UNREADABLE and row not in cuts:
                sharing, table = next(learnt)
                stored = table.to_bytes() if isinstance(table, FrameTable) else b""
                scan.check_spool(len(stored))
                scan.index.extend_blobs(TABLES, [stored])
                cuts |= {each: self._cut(each, table, windows) for each in sharing.tolist()}
            yield cuts.pop(row, stretch)

    def _cut(self, row: int, table: FrameTable | BadSampleError, windows: Windows) -> _Cut:
        if isinstance(table, BadSampleError):
            return table
        try:
            return windows.within(*self._stretch(row), table)
        except BadSampleError as error:
            return error

    def _leave_out(self, row: int, fault: BadSampleError) -> None:
        complaint = f"{(name := self._rows.name(row))} cannot be cut into clips: {fault}"
        if not self._scan.skips:
            raise DataError(f"{complaint} (on_error: skip would leave it out)")
        self._scan.ledger.leave_out("samples that cannot be cut into clips", name)
        self._skipped += 1
        if self._skipped <= _FAULTS_NAMED:
            self.warnings.append(f"skipped: {complaint}")


def _number(value: Any) -> float:
    """NaN unless it is one. Records store even a single number as a list."""
    if (values := np.ravel(value)).size != 1 or values.dtype.kind not in "iuf":
        return math.nan
    # As it was written: 0.1 in float32 is past the frame at 0.1 s.
    return float(str(values[0]))
