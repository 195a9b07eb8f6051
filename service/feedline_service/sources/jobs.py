"""Work on every sample of a source while it is indexed: in order, and in short tasks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from feedline._errors import DataError
from feedline._specs.source import Source
from feedline._wire.tensors import Array
from feedline_service.core.doubts import doubts_kept_in
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.sources.reader import Lowered, Reader, Scan, open_source
from feedline_service.storage.index import Index
from feedline_service.storage.read_ahead import ReadAhead
from feedline_service.storage.site import Site

T = TypeVar("T")
_TASK_SECONDS = 0.05  # A stream may have to wait for one such task.
_LONGEST_TASK_SECONDS = 0.5
_FIRST_TASK_SAMPLES = 64
_GROWTH = 8


class Run(NamedTuple):
    """Some samples of the source, or of one of its `leaves`."""

    ids: range | Array
    leaf: int | None = None


class _Task(list[Run]):
    def __str__(self) -> str:
        return f"the {sum(len(run.ids) for run in self):,} samples from id {self[0].ids[0]}"


class _Done(NamedTuple):
    results: list[Any]
    """One for each run that was begun."""
    samples: int
    left: list[Run]
    seconds: float


@dataclass(frozen=True)
class SampleJob(ABC, Generic[T]):
    """All that a worker needs. How samples are shared among tasks depends on timing."""

    source: Source
    folder: Path
    """The source's index."""
    site: Site
    chain: Lowered | None
    _: KW_ONLY
    prefix: str = ""
    """Of the index's files, if the source is a member of another."""

    @abstractmethod
    def take(self, sample: Sample) -> Any:
        """What is wanted of a sample, once the chain has run. It may find the sample bad."""

    @abstractmethod
    def joined(self, taken: Sequence[Any], doubts: set[str]) -> T:
        """For consecutive samples. A BadSampleError stands for each one that is bad."""

    def prepare(self) -> None:
        self._whole.prepare()
        if self.chain:
            self.chain.prepare()

    @cached_property
    def _whole(self) -> Reader[Any]:
        site = replace(self.site, roots=ReadAhead(self.site.roots.folders))
        return open_source(self.source, Index(self.folder, self.prefix), site)

    @cached_property
    def leaves(self) -> list[Reader[Any]]:
        """They read ahead. Once they are open, the job cannot be sent."""
        return [leaf for leaf, _ in self._whole.leaves()]

    def __call__(self, task: _Task) -> _Done:
        results, samples, started = list[T](), 0, time.perf_counter()
        for number, run in enumerate(task):
            reader = self._whole if run.leaf is None else self.leaves[run.leaf]
            with doubts_kept_in(doubts := set[str]()):
                taken = self._take_each(reader, run.ids, started + _LONGEST_TASK_SECONDS)
            results.append(self.joined(taken, doubts))
            samples += len(taken)
            if len(rest := run.ids[len(taken) :]):
                left = [Run(rest, run.leaf), *task[number + 1 :]]
                return _Done(results, samples, left, time.perf_counter() - started)
        return _Done(results, samples, [], time.perf_counter() - started)

    def _take_each(self, reader: Reader[Any], ids: range | Array, deadline: float) -> list[Any]:
        taken = []
        for sample_id in ids if isinstance(ids, range) else ids.tolist():
            try:
                sample = reader.read(sample_id, rng := Rng(0, 0, sample_id, 0))
                if self.chain:
                    self.chain.run(sample, rng)
                taken.append(self.take(sample))
            except BadSampleError as error:
                taken.append(error)
            except (OSError, ChangedDataError) as error:
                raise DataError(f"cannot read {reader.name(sample_id)}: {error}") from None
            if time.perf_counter() > deadline:
                break
        return taken


def measured_by(job: SampleJob[Array], run: Run, scan: Scan, dtype: type) -> Array:
    """For a job that gives a number for each sample."""
    numbers: Array = np.empty(len(run.ids), dtype)
    done = 0
    for part in results_of(job, [run], scan):
        numbers[done : done + len(part)] = part
        scan.report(done := done + len(part))
    return numbers


def results_of(job: SampleJob[T], runs: Iterable[Run], scan: Scan) -> Iterator[T]:
    """In order. A run may have several results, and no result is of two runs."""
    size = _FIRST_TASK_SAMPLES

    def tasks(runs: Iterable[Run]) -> Iterator[_Task]:
        task, room = _Task(), size
        for ids, leaf in runs:
            while len(ids):
                task.append(Run(part := ids[:room], leaf))
                ids, room = ids[room:], room - len(part)
                if not room:
                    yield task
                    task, room = _Task(), size
        if task:
            yield task

    def results(runs: Iterable[Run]) -> Iterator[T]:
        nonlocal size
        for done in scan.spread(job, tasks(runs)):
            size = int(done.samples * _TASK_SECONDS / (done.seconds + _TASK_SECONDS / _GROWTH)) + 1
            yield from done.results
            if done.left:
                yield from results(done.left)

    return results(runs)
