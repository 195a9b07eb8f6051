"""Builds a source's index in a process of its own, which stalls no stream and keeps no memory."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from feedline._errors import DataError, SpecError
from feedline._specs.explain import misplaced
from feedline._specs.pipeline import PipelineSpec
from feedline_service.grouping import write_groups
from feedline_service.index import Index, IndexWriter, digest
from feedline_service.planner import plain_plan
from feedline_service.sources import open_source, scan_source
from feedline_service.sources.reader import Scan, Site
from feedline_service.state import Record, StateFolder
from feedline_service.tables import TableMaker, code_versions, needs_tables
from feedline_service.workers.interface import WorkerLostError
from feedline_service.workers.process import WorkerProcess


def scan_inputs(spec: PipelineSpec) -> object:
    """The part of a spec that decides its index."""
    chain = (
        [spec._document()["transforms"], code_versions(spec.transforms)]
        if needs_tables(spec.transforms)
        else None
    )
    return [spec.source._document(), spec.source._code_version(), chain, spec.batch.group_by]


async def build_index(
    spec: PipelineSpec, site: Site, state: StateFolder, on_progress: Callable[[int], object]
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
            summary = scan_source(spec.source, Scan(site, writer, report))
        except SpecError as error:
            raise misplaced(str(error), ("source",)) from None
        parts: list[object] = [writer.finish(summary)]
        reader = open_source(spec.source, Index(folder), site)
        if spec.batch.group_by:
            parts.append(write_groups(reader, spec.batch.group_by, folder, report))
        if needs_tables(spec.transforms):
            tables = TableMaker(site, reader, report)
            plain_plan(spec.transforms, summary.fields, site.limits, tables)
            tables.store(folder)
            parts.append(tables.by_path)
        return digest(parts)
