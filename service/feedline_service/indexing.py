"""Builds a source's index in a process of its own, which stalls no stream and keeps no memory."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import feedline_service.sources  # noqa: F401 (registers the readers)
from feedline._errors import DataError, SpecError
from feedline._specs.explain import MisplacedError
from feedline._specs.pipeline import PipelineSpec
from feedline_service.index import IndexWriter
from feedline_service.sources.reader import Reader, Scan, Site
from feedline_service.state import Record, StateFolder
from feedline_service.workers.interface import WorkerLostError
from feedline_service.workers.process import WorkerProcess


def scan_inputs(spec: PipelineSpec) -> object:
    """The part of a spec that decides its index."""
    return spec.source._document()


async def build_index(
    spec: PipelineSpec, site: Site, state: StateFolder, on_progress: Callable[[int], None]
) -> Record:
    started = time.time()
    with state.scratch() as folder:
        indexer = WorkerProcess()
        try:
            index = await indexer.call(_scan, spec, site, state, folder, on_progress=on_progress)
        except WorkerLostError as error:
            raise DataError(f"the process that was indexing the source {error}") from None
        finally:
            indexer.stop()
        await asyncio.to_thread(state.keep_index, folder, index)
    return Record(spec._document(), index, started)


def _scan(
    spec: PipelineSpec, site: Site, state: StateFolder, folder: Path, report: Callable[[int], None]
) -> str:
    writer = IndexWriter(folder)
    with state.writing():
        try:
            summary = Reader.class_for(spec.source).scan(spec.source, Scan(site, writer, report))
        except SpecError as error:
            raise MisplacedError(str(error), ("source",)) from None
        return writer.finish(summary)
