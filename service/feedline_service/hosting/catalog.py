"""The named pipelines of one server, kept in step with its state folder.

The disk is read and written off the loop. So that nothing comes between a look at a name and what
is done about it, or between a write and the entry's update, each name has a lock for both.
"""

import asyncio
import contextlib
import logging
import math
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from feedline._errors import (
    ConflictError,
    FeedlineError,
    NotFoundError,
    UnavailableError,
    UsageError,
    to_problem,
)
from feedline._specs.built_in import newer_built_ins
from feedline._specs.explain import suggest
from feedline._specs.pipeline import PipelineSpec
from feedline_service.core.digests import digest
from feedline_service.hosting.engine import Engine
from feedline_service.hosting.slots import IndexingSlots
from feedline_service.indexing.building import scan_inputs
from feedline_service.inspecting.trial import refuse_ragged_stack
from feedline_service.scheduling.hosted import Hosted
from feedline_service.storage.notices import RENEW_SECONDS, Notices
from feedline_service.storage.state import Record, Stamp
from feedline_service.workers.threads import off_loop

_log = logging.getLogger("feedline")
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
_LOG_PROGRESS_SECONDS = 5
_UNREAD = (0, 0)  # Matches no file, so that a record that failed to open is tried again.


@dataclass
class _Build:
    spec: PipelineSpec
    task: asyncio.Task[None]
    is_put: bool
    """Else its spec is from the command line, and no other server hears of it."""
    progress: int = 0
    lacks_slot: bool = False
    waiting: int = 0
    """The callers who would be told of a failure, which then need not be kept."""
    error: FeedlineError | None = None

    @property
    def news(self) -> dict[str, Any]:
        return {"progress": self.progress} | ({"waiting": True} if self.lacks_slot else {})


@dataclass
class _Entry:
    hosted: Hosted | None = None
    """Goes on serving while a replacement is built, and if that fails."""
    build: _Build | None = None
    error: FeedlineError | None = None
    stamp: Stamp | None = None
    notice: dict[str, Any] = field(default_factory=dict)
    looked_at: float = -math.inf

    @property
    def exists(self) -> bool:
        return bool(self.hosted or self.build or self.error or self.notice)


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise UsageError(
            f"{name!r} cannot be a pipeline's name; use up to 128 letters, digits, '_', '-' and '.'"
        )


class Catalog:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._state = engine, engine.state
        self._entries: dict[str, _Entry] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._notices = Notices(self._state.path)
        self._indexers = IndexingSlots()

    async def describe(self, name: str) -> dict[str, Any]:
        return _description(name, await self._entry(name))

    async def describe_all(self) -> list[dict[str, Any]]:
        return [_description(name, entry) async for name, entry in self._all()]

    async def all_hosted(self) -> dict[str, Hosted]:
        return {name: entry.hosted async for name, entry in self._all() if entry.hosted}

    async def hosted(self, name: str, fingerprint: str | None = None) -> Hosted:
        entry = await self._entry(name)
        if entry.hosted is None:
            raise entry.error or UnavailableError(f"the pipeline {name!r} is still being indexed")
        if fingerprint not in (None, str(current := entry.hosted.fingerprint)):
            changed = current.differences(str(fingerprint))
            raise ConflictError(
                f"that version of the pipeline {name!r} is gone: the one there now has other "
                f"{changed or 'parts'}; put the earlier one back, or make a new loader"
            )
        return entry.hosted

    async def put(
        self, name: str, spec: PipelineSpec, *, replace: bool, patience: float
    ) -> tuple[bool, dict[str, Any]]:
        """Whether the name is new, and its description. A long build goes on after `patience`."""
        check_name(name)
        async with self._turn(name) as entry:
            current = entry.build or entry.hosted
            same = current is not None and current.spec._document() == spec._document()
            if not (same or replace) and (current or entry.stamp):
                raise _taken(name)
            if not same or (replace and not entry.build):
                self._begin(name, entry, spec, is_put=True, replace=replace)
                await self._tell_others(name, entry, {"progress": 0})
            build = entry.build
        if build:
            build.waiting += 1
            try:
                await asyncio.wait([build.task], timeout=patience)
            finally:
                build.waiting -= 1
            if build.task.cancelled():
                raise ConflictError(f"the pipeline {name!r} was replaced or deleted meanwhile")
            if build.error:
                raise build.error
        # With no wait in between, or a failure could pass for the earlier version's success.
        return current is None, _description(name, entry)

    async def give(self, name: str, spec: PipelineSpec) -> asyncio.Task[None]:
        """Hosts a spec from the command line while this server runs. It precedes all requests."""
        entry = self._entries[name] = _Entry(stamp=await off_loop(self._state.stamp, name))
        if entry.stamp:
            _log.warning("%s: the spec file hides the stored pipeline of that name", name)
        return self._begin(name, entry, spec, is_put=False, replace=False)

    async def delete(self, name: str) -> None:
        async with self._turn(name) as entry:
            if entry.exists:
                await off_loop(self._state.delete, name)
                if entry.build:
                    entry.build.task.cancel()
                # Its cache is claimed for as long as it is in memory.
                entry.hosted = entry.build = entry.error = None
                return await self._tell_others(name, entry, {})
        raise await self._absent(name)

    async def close(self) -> None:
        for name, entry in list(self._entries.items()):
            if (build := entry.build) and build.task.cancel():
                await asyncio.wait([build.task])
                if build.is_put:
                    async with self._lock(name):
                        await self._tell_others(name, entry, {})

    @contextlib.asynccontextmanager
    async def _lock(self, name: str) -> AsyncIterator[None]:
        """A version that loses its name meanwhile, in whatever way, is retired."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            entry = self._entries.get(name, _Entry())
            earlier = entry.hosted
            try:
                yield
            finally:
                if earlier and earlier is not entry.hosted:
                    self._engine.retire(earlier)

    @contextlib.asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[_Entry]:
        """The name's entry, up to date and locked."""
        asked_at = time.monotonic()
        async with self._lock(name):
            entry = self._entries.setdefault(name, _Entry())
            try:
                # Ranks come all at once, and one look will do for all who asked before it began.
                if entry.looked_at <= asked_at and re.fullmatch(NAME_PATTERN, name):
                    await off_loop(self._take_in, name, entry)
                yield entry
            finally:
                if not entry.exists:
                    del self._entries[name]

    def _take_in(self, name: str, entry: _Entry) -> None:
        """Whatever another server has put or deleted."""
        # The notice first: it is withdrawn only after the record is in place.
        began, entry.notice = time.monotonic(), self._notices.read(name)
        if (stamp := self._state.stamp(name)) != entry.stamp:
            entry.hosted = entry.error = None
            try:
                if record := self._state.read("pipelines", name):
                    entry.hosted = self._open(name, _spec_of(record), record)
                entry.stamp = stamp
            except FeedlineError as error:
                entry.error, entry.stamp = error, _UNREAD
        entry.looked_at = began

    async def _entry(self, name: str) -> _Entry:
        async with self._turn(name) as entry:
            if entry.exists:
                return entry
        raise await self._absent(name)

    async def _all(self) -> AsyncIterator[tuple[str, _Entry]]:
        for name in await self._names():
            async with self._turn(name) as entry:
                exists = entry.exists
            if exists:
                yield name, entry

    async def _names(self) -> list[str]:
        stored = await off_loop(self._state.names)
        return sorted({*stored, *(name for name, entry in self._entries.items() if entry.exists)})

    async def _absent(self, name: str) -> NotFoundError:
        return NotFoundError(f"there is no pipeline {name!r}; {suggest(name, await self._names())}")

    async def _tell_others(self, name: str, entry: _Entry, notice: dict[str, Any]) -> None:
        """The caller holds the name's lock. An empty notice withdraws the last."""
        entry.notice = notice
        await off_loop(self._notices.post, name, notice)

    def _begin(
        self, name: str, entry: _Entry, spec: PipelineSpec, *, is_put: bool, replace: bool
    ) -> asyncio.Task[None]:
        async def run() -> None:
            preparing = asyncio.create_task(self._prepare(name, entry, build))
            with contextlib.suppress(Exception):  # It is raised again below, with the lock held.
                await preparing
            if build.task.cancelling():  # The entry is now another build's, or gone.
                raise asyncio.CancelledError
            async with self._lock(name):
                try:
                    hosted, record = preparing.result()
                    if is_put:
                        await off_loop(self._store, name, entry, hosted, record, replace)
                    else:
                        entry.hosted = hosted
                    _log.info("%s: ready, with %s samples", name, f"{hosted.samples:,}")
                except Exception as error:
                    expected = isinstance(error, FeedlineError)
                    build.error = (
                        error if isinstance(error, FeedlineError) else FeedlineError(repr(error))
                    )
                    _log.error("%s: %s", name, error, exc_info=not expected)
                entry.build, entry.error = None, None if build.waiting else build.error
                if is_put:
                    failure = {"error": to_problem(entry.error)} if entry.error else {}
                    await self._tell_others(name, entry, failure)
                if not entry.exists:
                    del self._entries[name]

        if entry.build:
            entry.build.task.cancel()
        build = _Build(spec, asyncio.create_task(run()), is_put)
        entry.build, entry.error = build, None
        return build.task

    async def _prepare(self, name: str, entry: _Entry, build: _Build) -> tuple[Hosted, Record]:
        """All of a build that needs no lock. A put always scans anew."""
        spec = build.spec
        with contextlib.ExitStack() as stack:
            if build.is_put:
                stack.callback(asyncio.create_task(self._renew_notice(name, entry, build)).cancel)
            scan, record = await off_loop(self._latest_scan, spec)
            if build.is_put or record is None:
                record = await self._index(name, build)
                await off_loop(self._state.write, "scans", scan, record)
            hosted = await off_loop(self._open, name, spec, record)
            if build.is_put:
                await refuse_ragged_stack(hosted)
        return hosted, record

    async def _renew_notice(self, name: str, entry: _Entry, build: _Build) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            async with self._lock(name):
                if entry.build is build:
                    await self._tell_others(name, entry, build.news)

    def _store(
        self, name: str, entry: _Entry, hosted: Hosted, record: Record, replace: bool
    ) -> None:
        try:
            entry.stamp = self._state.write("pipelines", name, record, replace=replace)
            entry.hosted = hosted
        except FileExistsError:  # Another server that shares the folder was quicker.
            self._take_in(name, entry)
            if entry.hosted is None or entry.hosted.spec._document() != record.spec:
                raise _taken(name) from None

    async def _index(self, name: str, build: _Build) -> Record:
        logged = time.monotonic()

        def note(found: int) -> None:
            nonlocal logged
            build.progress = found
            if time.monotonic() > logged + _LOG_PROGRESS_SECONDS:
                logged = time.monotonic()
                _log.info("%s: indexing, %s samples so far", name, f"{found:,}")

        build.lacks_slot = True
        async with self._indexers.slot():
            build.lacks_slot = False
            return await self._engine.index(build.spec, note)

    def _latest_scan(self, spec: PipelineSpec) -> tuple[str, Record | None]:
        key = digest([scan_inputs(spec), self._engine.site.roots.folders[0]])
        return self._state.latest_scan(key)

    def _open(self, name: str, spec: PipelineSpec, record: Record) -> Hosted:
        hosted = self._engine.open(spec, record)
        for warning in hosted.warnings(record.indexed_at):
            _log.warning("%s: %s", name, warning)
        return hosted


def _spec_of(record: Record) -> PipelineSpec:
    spec = PipelineSpec._parse(record.spec)
    if changed := {*record.built_ins} ^ {*newer_built_ins(spec)}:
        name = min(changed)
        there = "a built-in" if name in record.built_ins else "a plugin"
        here = "a plugin" if name in record.built_ins else "a built-in"
        raise ConflictError(
            f"{name} was {there} when this pipeline was put, but is {here} on this server; start "
            "it with the same plugins, or put the pipeline again with replace"
        )
    return spec


def _description(name: str, entry: _Entry) -> dict[str, Any]:
    news: dict[str, Any] = {"error": to_problem(entry.error)} if entry.error else {}
    news = entry.build.news if entry.build else entry.notice or news
    status = "indexing" if "progress" in news else "ready" if entry.hosted else "failed"
    return {"name": name, "status": status, **news} | (
        entry.hosted.describe() if entry.hosted else {}
    )


def _taken(name: str) -> ConflictError:
    return ConflictError(
        f"the name {name!r} holds another spec; to replace it, pass replace=True "
        "(--replace, ?replace=true)"
    )
