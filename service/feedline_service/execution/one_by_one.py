"""Makes a task's samples one at a time, retrying failed reads and naming bad samples."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from feedline._batch import SkippedSample
from feedline._errors import DataError, SpecError
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.picks import Picks
from feedline_service.core.rng import Rng
from feedline_service.execution.caching.samples import SampleCache, Start
from feedline_service.execution.costs import PACKING, Stopwatch
from feedline_service.execution.outcomes import Made, Outcome, Rows
from feedline_service.fields.field import Sample
from feedline_service.fields.packing import PackedValues
from feedline_service.fields.values import field_of
from feedline_service.media.images.masks import Masks
from feedline_service.sources.reader import Reader
from feedline_service.transforms.planner import Plan

_READ_PAUSES = (0.1, 0.5, 2.0)
_READS_AT_ONCE = 64


class OneByOne:
    def __init__(self, reader: Reader[Any], plan: Plan, cache: SampleCache | None) -> None:
        self._reader, self._plan, self._cache = reader, plan, cache

    def make(self, picks: Picks) -> Made:
        rngs = [
            Rng(picks.seed, picks.epoch, *each)
            for each in zip(picks.ids, picks.occurrences, strict=True)
        ]
        if self._cache:
            self._cache.begin_task()
        early: Sequence[Future[Start] | None] = [None] * len(rngs)
        if self._reader.is_remote:
            early = [
                _readers().submit(self._start, *each) for each in zip(picks.ids, rngs, strict=True)
            ]
        # Waiting on storage is no measure of the work, and would make tasks ever smaller.
        clock = time.thread_time if self._reader.is_remote else time.perf_counter
        started, watch = clock(), Stopwatch()
        made = [
            (each[0], self._sample(*each, watch))
            for each in zip(picks.ids, rngs, early, strict=True)
        ]
        watch.end_samples()
        outcomes: list[Outcome] = []
        for form, run in groupby(made, key=lambda pair: _form(pair[1])):
            ids, samples = zip(*run, strict=True)
            outcomes += samples if form is None else [self._packed(ids, samples)]
        watch.lap(PACKING)
        watch.cost.work = clock() - started
        return outcomes, watch.stop()

    def _start(self, sample_id: int, rng: Rng) -> Start:
        if self._cache:
            return self._cache.start(sample_id, rng)
        return self._reader.read(sample_id, rng), self._plan.steps, False

    def _sample(
        self, sample_id: int, rng: Rng, early: Future[Start] | None, watch: Stopwatch
    ) -> Sample | SkippedSample:
        pauses = iter(_READ_PAUSES)
        watch.begin_sample()
        while True:
            try:
                rng.enter(b"")
                sample, steps, is_hit = early.result() if early else self._start(sample_id, rng)
                watch.end_reading()
                if self._cache:
                    watch.cost.cache_hits += is_hit
                    watch.cost.cache_misses += not is_hit
                watch.run(steps, sample, rng)
                return sample
            except BadSampleError as error:
                name = self._reader.name(sample_id)
                return SkippedSample(sample_id, name, error.op or "the source", str(error))
            except ChangedDataError as error:
                raise DataError(
                    f"{self._reader.name(sample_id)} has changed: {error}; restore it, or put the "
                    "pipeline again with replace to index it anew"
                ) from None
            except SpecError as error:
                raise SpecError(f"{self._reader.name(sample_id)}: {error}") from None
            except OSError as error:
                # Storage may recover, so this is retried, and never skipped as bad data.
                if (pause := next(pauses, None)) is None:
                    raise DataError(
                        f"cannot read {self._reader.name(sample_id)}: {error}"
                    ) from None
                time.sleep(pause)
                early = None

    def _packed(self, ids: Sequence[int], samples: Sequence[Sample]) -> Rows:
        fields = {
            name: PackedValues.of([sample[name] for sample in samples])
            for name in self._plan.carried
        }
        return Rows(list(ids), fields)


@cache
def _readers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_READS_AT_ONCE)


def _form(sample: Sample | SkippedSample) -> list[Any] | None:
    """Samples of one form can share buffers."""
    if isinstance(sample, SkippedSample):
        return None
    return [
        (value.dtype, value.ndim)
        if isinstance(value, np.ndarray)
        else isinstance(value, Masks) or field_of(value)
        for value in sample.values()
    ]
