"""Turns a source's documents into tokens: in order, on many workers, a short stretch a task."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError
from feedline._specs.source import Source
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.media.tokenizer import load
from feedline_service.sources.reader import Reader, Scan, open_source
from feedline_service.storage.index import Index
from feedline_service.storage.read_ahead import ReadAhead
from feedline_service.storage.site import Site

_TASK_SECONDS = 0.05  # A stream may have to wait for one such task.
_LONGEST_TASK_SECONDS = 0.5
_FIRST_TASK_DOCUMENTS = 64
_GROWTH = 8


class Omission(NamedTuple):
    """A document that gave no tokens."""

    tokens_before: int
    name: str
    fault: str | None


class Tokens(NamedTuple):
    """Those of consecutive documents."""

    values: Array
    ends: Array
    """Where each document ends among them. One with no tokens is not listed."""
    omissions: list[Omission]
    done: int
    left: range
    """The documents that the task did not come to."""
    seconds: float


@dataclass(frozen=True)
class Tokenizing:
    """What a worker needs to do any stretch of the source."""

    source: Source
    index_folder: Path
    site: Site
    field: str
    definition: str
    add_special_tokens: bool
    ending: Array
    """What is put after each document. Its type is that of the result."""

    @cached_property
    def _reader(self) -> Reader[Any]:
        site = replace(self.site, roots=ReadAhead(self.site.roots.folders))
        reader = open_source(self.source, Index(self.index_folder), site)
        reader.prepare()
        return reader

    def prepare(self) -> None:
        load(self.definition)
        len(self._reader)

    def __call__(self, ids: range) -> Tokens:
        reader, encode = self._reader, load(self.definition).encode
        documents = [self.ending[:0]]
        ends: list[int] = []
        omissions, total, started = [], 0, time.perf_counter()
        for sample_id in ids:
            try:
                text = reader.read(sample_id, Rng(0, 0, sample_id, 0))[self.field]
                if not isinstance(text, str):
                    raise BadSampleError(f"{self.field!r} is not one text")
                if text and len(tokens := encode(text, self.add_special_tokens)):
                    documents += (tokens, self.ending)
                    ends.append(total := total + len(tokens) + len(self.ending))
                else:
                    omissions.append(Omission(total, reader.name(sample_id), None))
            except BadSampleError as error:
                omissions.append(Omission(total, reader.name(sample_id), str(error)))
            except (OSError, ChangedDataError) as error:
                raise DataError(f"cannot read {reader.name(sample_id)}: {error}") from None
            if time.perf_counter() > started + _LONGEST_TASK_SECONDS:
                break
        values = np.concatenate(documents, dtype=self.ending.dtype, casting="unsafe")
        bounds, done = np.array(ends, np.int64), sample_id + 1 - ids.start
        return Tokens(values, bounds, omissions, done, ids[done:], time.perf_counter() - started)


def tokenize_all(job: Tokenizing, count: int, scan: Scan) -> Iterator[Tokens]:
    """How the documents are shared among tasks depends on timing, so nothing else may."""
    size = _FIRST_TASK_DOCUMENTS

    def stretches(ids: range) -> Iterator[range]:
        while ids:
            stretch, ids = ids[:size], ids[size:]
            yield stretch

    def results(ids: range) -> Iterator[Tokens]:
        nonlocal size
        for tokens in scan.spread(job, stretches(ids)):
            size = int(tokens.done * _TASK_SECONDS / (tokens.seconds + _TASK_SECONDS / _GROWTH)) + 1
            yield tokens
            if tokens.left:
                yield from results(tokens.left)

    return results(range(count))
