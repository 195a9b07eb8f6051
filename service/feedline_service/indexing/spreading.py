"""Lends the workers to the process that is indexing a source.

Only the server can reach the workers, so it relays: each `spread` is one connection to a private
socket. All of a build's tasks form one lane, which takes turns with the streams.
"""

import asyncio
import contextlib
import os
import pickle
import socket
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import xxhash

from feedline._errors import DataError, FeedlineError
from feedline_service.core.limits import Limits, flag_of
from feedline_service.sources.jobs import SampleJob
from feedline_service.storage.outages import outlasting
from feedline_service.workers import channel
from feedline_service.workers.interface import TRIES, WorkerLostError, Workers, discard
from feedline_service.workers.pool import ProcessPool
from feedline_service.workers.threads import held_off_loop, off_loop

Spread = Callable[..., Iterator[Any]]
_TASKS_PER_WORKER = 3  # Results go back in order, so one slow task must not idle the others.
_FUNCTION_FILE = "function.pickle"


@contextlib.asynccontextmanager
async def lend(workers: Workers | None, limits: Limits) -> AsyncIterator[Spread]:
    """Gives a `map` that another process can call. Its function goes to each worker once."""
    async with contextlib.AsyncExitStack() as stack:
        if workers is None:
            workers = await stack.enter_async_context(await off_loop(ProcessPool, None))
        listener = await stack.enter_async_context(held_off_loop(_private_socket()))
        relay = asyncio.create_task(_Relay(workers, limits).serve(listener))
        try:
            yield partial(_spread, listener.getsockname(), workers.size * _TASKS_PER_WORKER)
        finally:
            relay.cancel()
            await asyncio.wait([relay])


@contextlib.contextmanager
def _private_socket() -> Iterator[socket.socket]:
    with (
        tempfile.TemporaryDirectory(prefix="feedline-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(os.path.join(folder, "pool"))
        listener.listen()
        listener.setblocking(False)
        yield listener


def _staged(function: Callable[[Any], Any], private: Path) -> Path:
    """A folder with the function and any index that it reads, which a cluster's nodes are sent."""
    pickled = cloudpickle.dumps(function)
    folder = private / f"job-{xxhash.xxh3_128_hexdigest(bytes(private) + pickled)}"
    if not folder.exists():
        folder.mkdir()
        (folder / _FUNCTION_FILE).write_bytes(pickled)
        for file in function.folder.iterdir() if isinstance(function, SampleJob) else ():
            (folder / file.name).symlink_to(file)
    return folder


def _spread(
    address: str, window: int, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    items, waiting = iter(items), 0
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        channel.send(connection, _staged(function, Path(address).parent))
        while True:
            more = list(islice(items, window - waiting))
            if not (waiting := waiting + len(more)):
                return
            channel.send(connection, more)
            if isinstance(result := channel.receive(connection), Exception):
                raise result
            waiting -= 1
            yield result


@dataclass(frozen=True)
class _Function:
    """A workers' context."""

    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    def moved_to(self, folder: Path) -> "_Function":
        return _Function(folder)

    def open(self) -> Any:
        function = pickle.loads((self.folder / _FUNCTION_FILE).read_bytes())
        if isinstance(function, SampleJob):
            function = replace(function, folder=self.folder)
            function.prepare()  # Slow set-up has a longer deadline.
        return function


def _call(function: Callable[[Any], Any], item: object) -> Any:
    return function(item)


@dataclass(frozen=True, eq=False)
class _Relay:
    pool: Workers
    limits: Limits
    keys: set[str] = field(default_factory=set)

    async def serve(self, listener: socket.socket) -> None:
        try:
            async with asyncio.TaskGroup() as callers:
                while True:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                    callers.create_task(self._answer(connection))
        finally:
            for key in self.keys:
                self.pool.retire(key, close=True)

    async def _answer(self, connection: socket.socket) -> None:
        """Each message adds some items, and is answered with the oldest one's result."""
        tasks: deque[asyncio.Task[Any]] = deque()
        try:
            with connection, contextlib.suppress(EOFError, ConnectionError):
                function = _Function(await channel.receive_async(connection, None))
                self.keys.add(function.key)
                while True:
                    items = await channel.receive_async(connection, None)
                    tasks.extend(asyncio.create_task(self._run(function, each)) for each in items)
                    await channel.send_async(connection, await tasks.popleft())
        finally:
            discard(tasks)

    async def _run(self, function: _Function, item: object, tries: int = TRIES) -> Any:
        """The result, or the error that the caller is to raise."""
        timeout = self.limits.sample_timeout
        try:
            return await outlasting(
                lambda: self.pool.run(function, _call, item, lane=self, timeout=timeout),
                self.limits.outage_timeout,
            )
        except FeedlineError as error:
            return error
        except WorkerLostError as error:
            if tries > 1:
                return await self._run(function, item, tries - 1)
            longer = f"; raise {flag_of('sample_timeout')}" * error.timed_out
            return DataError(f"indexing tried {item} {TRIES} times, and its worker {error}{longer}")
