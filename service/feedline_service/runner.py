"""A worker's side of a pipeline: it reads samples, runs the plan on them and packs the result."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from feedline._batch import SkippedSample
from feedline._errors import ConflictError, DataError, SpecError
from feedline._specs.pipeline import PipelineSpec
from feedline._verdict import READING
from feedline._wire.tensors import Array
from feedline_service.caching.folder import CacheFolder
from feedline_service.caching.samples import SampleCache, Start
from feedline_service.costs import PACKING, Cost, Stopwatch
from feedline_service.eager import apply_to_body
from feedline_service.failures import BadSampleError, ChangedDataError
from feedline_service.fields import Sample
from feedline_service.imaging.masks import Masks
from feedline_service.index import Index
from feedline_service.planner import make_plan, widened_by_the_client
from feedline_service.rng import Rng, Rngs
from feedline_service.rows import Packed, Rows
from feedline_service.sources import open_source
from feedline_service.sources.reader import Site
from feedline_service.stacking import REWRITE, can_stack, make_stacked
from feedline_service.state import cache_beside
from feedline_service.tables import StoredTables
from feedline_service.values import field_of

_READ_PAUSES = (0.1, 0.5, 2.0)
_READS_AT_ONCE = 64
_KERNELS_REVISION = 1  # Goes up whenever a kernel of our own changes its bytes.


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make any sample of a pipeline."""

    key: str
    spec: PipelineSpec
    folder: Path
    """The index."""
    site: Site
    code: Mapping[str, object] | None = None
    """What the server runs, and so what each worker must."""
    moved_from: Path | None = None

    @property
    def cache_folder(self) -> CacheFolder:
        """The server's, which a worker on another machine can use only if it sees that too."""
        path = cache_beside(self.moved_from or self.folder)
        return CacheFolder(path, self.site.limits.max_cache_bytes)

    def moved_to(self, folder: Path) -> "Recipe":
        return replace(self, folder=folder, moved_from=self.moved_from or self.folder)

    def open(self) -> "Runner":
        """For a worker. The server makes a Runner too, but runs none of the user's code."""
        runner = Runner(self, in_worker=True)
        for part, expected in (self.code or {}).items():
            if (found := runner.code[part]) != expected:
                raise ConflictError(
                    f"a worker is refused: its {part} are {found}, and the server's {expected}; "
                    "install the same on both, and restart them"
                )
        for prepare in (runner.reader.prepare, *runner.plan.notes.preparations):
            prepare()
        return runner


@dataclass(frozen=True)
class Draw:
    """Some samples of one epoch."""

    seed: int
    epoch: int
    ids: Sequence[int]
    occurrences: Sequence[int]
    """How often each id has come before in the epoch."""

    def part(self, start: int, stop: int) -> "Draw":
        return Draw(self.seed, self.epoch, self.ids[start:stop], self.occurrences[start:stop])


Outcome = Rows | SkippedSample
"""A run of good samples, or one bad one."""


class Runner:
    def __init__(self, recipe: Recipe, *, in_worker: bool = False) -> None:
        spec, self.index = recipe.spec, Index(recipe.folder)
        self.reader = open_source(spec.source, self.index, recipe.site)
        self.tables = StoredTables(recipe.folder)
        self.plan = make_plan(
            spec.transforms, self.index.summary.fields, recipe.site.limits, self.tables
        )
        self._cache = None
        self._stacks = self.reader.reads_stacks and can_stack(self.index.summary.fields, self.plan)
        if self._stacks:  # Quicker than any cache.
            self.plan = replace(self.plan, rewrites=[*self.plan.rewrites, REWRITE])
        elif spec.cache:
            self._cache = SampleCache(
                recipe.cache_folder, self.reader, self.plan.steps, _KERNELS_REVISION
            )
            if not in_worker:
                self.plan = self._cache.claimed_for(self.plan)
        self._slice_types = None if self.plan.steps else self.reader.slice_types
        if self._slice_types:
            self.plan = widened_by_the_client(
                self.plan, self.index.summary.fields, self._slice_types
            )

    @property
    def code(self) -> dict[str, object]:
        notes = self.plan.notes
        return {
            "kernels": [_KERNELS_REVISION, sorted(notes.implementations)],
            "plugin versions": [self.reader.source._code_version(), *notes.code_versions],
        }

    def make(self, draw: Draw) -> tuple[list[Outcome], Cost]:
        """The samples in order, and what they took."""
        if sliced := self.slice_index(draw):
            return sliced
        if self._stacks and self._chain_works:
            # Whatever goes wrong goes wrong again below, where it is retried or named.
            with contextlib.suppress(BadSampleError, ChangedDataError, OSError):
                return self._make_together(draw)
        return self._make_each(draw)

    @cached_property
    def _chain_works(self) -> bool:
        """Stacked samples all have one shape, so a chain that takes one takes them all."""
        return isinstance(self._make_each(Draw(0, 0, [0], [0]))[0][0], Rows)

    def _make_together(self, draw: Draw) -> tuple[list[Outcome], Cost]:
        watch = Stopwatch()
        watch.begin_sample()
        stack = self.reader.read_stack(draw.ids)
        if self.reader.slice_types:
            fields = self.index.summary.fields
            stack = {name: values.astype(fields[name].dtype) for name, values in stack.items()}
        watch.end_reading()
        rngs = Rngs(draw.seed, draw.epoch, draw.ids, draw.occurrences)
        rows = make_stacked(stack, self.plan, draw.ids, rngs)
        watch.lap(" + ".join(dict.fromkeys([*(step.op for step in self.plan.steps), PACKING])))
        watch.cost.work = sum(watch.cost.stages.values())
        return [rows], watch.stop()

    def _make_each(self, draw: Draw) -> tuple[list[Outcome], Cost]:
        rngs = [
            Rng(draw.seed, draw.epoch, *each)
            for each in zip(draw.ids, draw.occurrences, strict=True)
        ]
        if self._cache:
            self._cache.begin_task()
        early: Sequence[Future[Start] | None] = [None] * len(rngs)
        if self.reader.is_remote:
            early = [
                _readers().submit(self._start, *each) for each in zip(draw.ids, rngs, strict=True)
            ]
        # Waiting on storage is no measure of the work, and would make tasks ever smaller.
        clock = time.thread_time if self.reader.is_remote else time.perf_counter
        started, watch = clock(), Stopwatch()
        made = [
            (each[0], self._sample(*each, watch))
            for each in zip(draw.ids, rngs, early, strict=True)
        ]
        watch.end_samples()
        outcomes: list[Outcome] = []
        for form, run in groupby(made, key=lambda pair: _form(pair[1])):
            ids, samples = zip(*run, strict=True)
            outcomes += samples if form is None else [self._packed(ids, samples)]
        watch.lap(PACKING)
        watch.cost.work = clock() - started
        return outcomes, watch.stop()

    def slice_index(self, draw: Draw) -> tuple[list[Outcome], Cost] | None:
        """Like `make`, if the samples lie ready in the index. It runs no user's code."""
        started = time.perf_counter()
        if not self._slice_types:
            return None
        stack = self.reader.read_stack(draw.ids)
        fields = {name: Packed.of_stack(stack[name]) for name in self.plan.carried}
        seconds = time.perf_counter() - started
        return [Rows(list(draw.ids), fields)], Cost(seconds, {READING: seconds})

    def apply(self, body: bytes, seed: int) -> Array:
        """The transforms of one sample from outside the source, as a safetensors file."""
        return apply_to_body(
            self.plan, self.index.summary.fields, body, seed, self.reader.site.limits
        )

    def _start(self, sample_id: int, rng: Rng) -> Start:
        if self._cache:
            return self._cache.start(sample_id, rng)
        return self.reader.read(sample_id, rng), self.plan.steps, False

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
                name = self.reader.name(sample_id)
                return SkippedSample(sample_id, name, error.op or "the source", str(error))
            except ChangedDataError as error:
                raise DataError(
                    f"{self.reader.name(sample_id)} has changed: {error}; restore it, or put the "
                    "pipeline again with replace to index it anew"
                ) from None
            except SpecError as error:
                raise SpecError(f"{self.reader.name(sample_id)}: {error}") from None
            except OSError as error:
                # Storage may recover, so this is retried, and never skipped as bad data.
                if (pause := next(pauses, None)) is None:
                    raise DataError(f"cannot read {self.reader.name(sample_id)}: {error}") from None
                time.sleep(pause)
                early = None

    def _packed(self, ids: Sequence[int], samples: Sequence[Sample]) -> Rows:
        fields = {
            name: Packed.of([sample[name] for sample in samples]) for name in self.plan.carried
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
