"""The named pipelines of one server, kept in step with its state folder."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline._errors import (
    ConflictError,
    FeedlineError,
    NotFoundError,
    UnavailableError,
    UsageError,
    to_problem,
)
from feedline._specs.explain import suggest
from feedline._specs.pipeline import PipelineSpec
from feedline_service.core.digests import digest
from feedline_service.indexing.building import build_index, scan_inputs
from feedline_service.inspecting.trial import refuse_ragged_stack
from feedline_service.scheduling.hosted import Hosted
from feedline_service.storage.notices import RENEW_SECONDS, Notices
from feedline_service.storage.site import Site
from feedline_service.storage.state import Record, Stamp, StateFolder
from feedline_service.workers.interface import Workers

_log = logging.getLogger("feedline")
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
_INDEXERS = 4
_LOG_PROGRESS_SECONDS = 5
_UNREAD = (0, 0)  # Matches no file, so that a record that failed to open is tried again.


@dataclass
class _Build:
    spec: PipelineSpec
    task: asyncio.Task[FeedlineError | None]
    progress: int = 0


@dataclass
class _Entry:
    hosted: Hosted | None = None
    """Goes on serving while a replacement is built, and if that fails."""
    build: _Build | None = None
    error: FeedlineError | None = None
    stamp: Stamp | None = None


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise UsageError(
            f"{name!r} cannot be a pipeline's name; use up to 128 letters, digits, '_', '-' and '.'"
        )


class Catalog:
    def __init__(self, state: StateFolder, site: Site, workers: Workers | None = None) -> None:
        self._state, self._site, self._workers = state, site, workers
        self._entries: dict[str, _Entry] = {}
        self._notices = Notices(state.path)
        self._indexers = asyncio.Semaphore(_INDEXERS)

    def names(self) -> list[str]:
        return sorted(name for name in {*self._entries, *self._state.names()} if self._find(name))

    def describe(self, name: str) -> dict[str, Any]:
        entry = self._entry(name)
        news: dict[str, Any] = {"error": to_problem(entry.error)} if entry.error else {}
        news = (
            {"progress": entry.build.progress} if entry.build else self._notices.read(name) or news
        )
        if not (entry.hosted or news):  # Another server's put has ended this very moment.
            return self.describe(name)
        status = "indexing" if "progress" in news else "ready" if entry.hosted else "failed"
        return {"name": name, "status": status, **news} | (
            entry.hosted.describe() if entry.hosted else {}
        )

    def hosted(self, name: str, fingerprint: str | None = None) -> Hosted:
        entry = self._entry(name)
        if entry.hosted is None:
            raise entry.error or UnavailableError(f"the pipeline {name!r} is still being indexed")
        if fingerprint not in (None, str(current := entry.hosted.fingerprint)):
            changed = current.differences(str(fingerprint))
            raise ConflictError(
                f"that version of the pipeline {name!r} is gone: the one there now has other "
                f"{changed or 'parts'}; put the earlier one back, or make a new loader"
            )
        return entry.hosted

    async def put(self, name: str, spec: PipelineSpec, *, replace: bool, patience: float) -> bool:
        """Returns whether the name is new. A long build goes on after `patience` seconds."""
        check_name(name)
        entry = self._find(name) or self._entries.setdefault(name, _Entry())
        current = entry.build or entry.hosted
        same = current is not None and current.spec._document() == spec._document()
        if not (same or replace) and (current or self._state.stamp(name)):
            raise _taken(name)
        if not same or (replace and not entry.build):
            task = self._begin(name, entry, spec, partial(self._index_and_store, replace=replace))
            self._keep_others_posted(name, entry, task)
        if build := entry.build:
            await asyncio.wait([build.task], timeout=patience)
            if build.task.cancelled():
                raise ConflictError(f"the pipeline {name!r} was replaced or deleted meanwhile")
            if build.task.done() and (error := build.task.result()):
                entry.error = None  # The caller is told, so nothing need be kept.
                self._notices.withdraw(name)
                raise error
        return current is None

    def give(self, name: str, spec: PipelineSpec) -> asyncio.Task[FeedlineError | None]:
        """Hosts a spec from the command line for as long as this server runs."""
        entry = self._entries[name] = _Entry(stamp=self._state.stamp(name))
        if entry.stamp:
            _log.warning("%s: the spec file hides the stored pipeline of that name", name)
        return self._begin(name, entry, spec, self._reuse_or_index)

    def delete(self, name: str) -> None:
        entry = self._entry(name)
        self._state.delete(name)
        self._notices.withdraw(name)
        if entry.build:
            entry.build.task.cancel()
        entry.hosted = None  # Its cache is claimed for as long as it is in memory.
        del self._entries[name]

    async def close(self) -> None:
        builds = [entry.build.task for entry in self._entries.values() if entry.build]
        for task in builds:
            task.cancel()
        await asyncio.gather(*builds, return_exceptions=True)

    def _entry(self, name: str) -> _Entry:
        if entry := self._find(name):
            return entry
        raise NotFoundError(f"there is no pipeline {name!r}; {suggest(name, self.names())}")

    def _find(self, name: str) -> _Entry | None:
        """The entry, after taking in whatever another server has put or deleted."""
        if not re.fullmatch(NAME_PATTERN, name):
            return None
        # The notice first: it is withdrawn only after the record is in place.
        entry, notice = self._entries.setdefault(name, _Entry()), self._notices.read(name)
        if (stamp := self._state.stamp(name)) != entry.stamp:
            entry.hosted = entry.error = None
            try:
                if record := self._state.read("pipelines", name):
                    entry.hosted = self._open(name, PipelineSpec._parse(record.spec), record)
                entry.stamp = stamp
            except FeedlineError as error:
                entry.error, entry.stamp = error, _UNREAD
        if entry.hosted or entry.build or entry.error or notice:
            return entry
        del self._entries[name]
        return None

    def _begin(
        self,
        name: str,
        entry: _Entry,
        spec: PipelineSpec,
        make: Callable[[str, _Entry, PipelineSpec], Awaitable[Hosted]],
    ) -> asyncio.Task[FeedlineError | None]:
        async def build() -> FeedlineError | None:
            try:
                entry.hosted, entry.error = await make(name, entry, spec), None
                _log.info("%s: ready, with %s samples", name, f"{entry.hosted.samples:,}")
            except Exception as error:
                expected = isinstance(error, FeedlineError)
                entry.error = (
                    error if isinstance(error, FeedlineError) else FeedlineError(repr(error))
                )
                _log.error("%s: %s", name, error, exc_info=not expected)
            entry.build = None
            return entry.error

        if entry.build:
            entry.build.task.cancel()
        entry.build, entry.error = _Build(spec, asyncio.create_task(build())), None
        return entry.build.task

    def _keep_others_posted(self, name: str, entry: _Entry, task: asyncio.Task[Any]) -> None:
        def renew() -> None:
            if entry.build and not task.done():
                self._notices.post(name, {"progress": entry.build.progress})
                asyncio.get_running_loop().call_later(RENEW_SECONDS, renew)

        def conclude(_: object) -> None:
            if entry.error:
                self._notices.post(name, {"error": to_problem(entry.error)})
            elif not entry.build or entry.build.task is task:
                self._notices.withdraw(name)

        renew()
        task.add_done_callback(conclude)

    async def _index_and_store(
        self, name: str, entry: _Entry, spec: PipelineSpec, replace: bool
    ) -> Hosted:
        record = await self._index(name, entry, spec)
        hosted = self._open(name, spec, record)
        await refuse_ragged_stack(hosted)
        try:
            # Not in a thread: nothing may come between the write and the entry's update.
            entry.stamp = self._state.write("pipelines", name, record, replace=replace)
        except FileExistsError:  # Another server that shares the folder was quicker.
            self._find(name)
            if entry.hosted is None or entry.hosted.spec._document() != record.spec:
                raise _taken(name) from None
            return entry.hosted
        return hosted

    async def _reuse_or_index(self, name: str, entry: _Entry, spec: PipelineSpec) -> Hosted:
        record = self._state.read("scans", self._scan_key(spec))
        if record is None or not self._state.index_path(record.index).is_dir():
            record = await self._index(name, entry, spec)
        return self._open(name, spec, record)

    async def _index(self, name: str, entry: _Entry, spec: PipelineSpec) -> Record:
        logged = time.monotonic()

        def note(found: int) -> None:
            nonlocal logged
            if entry.build:
                entry.build.progress = found
            if time.monotonic() > logged + _LOG_PROGRESS_SECONDS:
                logged = time.monotonic()
                _log.info("%s: indexing, %s samples so far", name, f"{found:,}")

        async with self._indexers:
            record = await build_index(spec, self._site, self._state, note, self._workers)
        await asyncio.to_thread(self._state.write, "scans", self._scan_key(spec), record)
        return record

    def _scan_key(self, spec: PipelineSpec) -> str:
        return digest([scan_inputs(spec), self._site.roots.folders[0]])

    def _open(self, name: str, spec: PipelineSpec, record: Record) -> Hosted:
        folder = self._state.index_path(record.index)
        try:
            hosted = Hosted(spec, folder, self._site)
        except FeedlineError:
            raise
        except (OSError, ValueError, KeyError) as error:
            raise FeedlineError(
                f"cannot open the index {folder} ({error}); remove what is left of it, and put "
                "the pipeline again with replace"
            ) from None
        for warning in hosted.warnings(record.indexed_at):
            _log.warning("%s: %s", name, warning)
        return hosted


def _taken(name: str) -> ConflictError:
    return ConflictError(
        f"the name {name!r} holds another spec; to replace it, pass replace=True "
        "(--replace, ?replace=true)"
    )
