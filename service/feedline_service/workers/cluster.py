"""Workers on a Dask cluster, which does all the scheduling and keeps track of who is there."""

import asyncio
import contextlib
import io
import logging
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import cloudpickle
from distributed import Client, KilledWorker

from feedline._errors import UnavailableError, UsageError
from feedline_service.core.digests import digest
from feedline_service.workers import cluster_node
from feedline_service.workers.cluster_node import Lacking, Parcel
from feedline_service.workers.interface import Context, WorkerLostError
from feedline_service.workers.threads import held_off_loop, off_loop

T = TypeVar("T")
_log = logging.getLogger("feedline")
_CENSUS_SECONDS = 1.0
_CONNECT_SECONDS = 10.0
_EMPTY_SECONDS = 30.0
_PIECE_BYTES = 8 << 20
_DELIVERIES = 50


class DaskCluster:
    # A task through the scheduler costs milliseconds, so tasks are longer than the local pool's.
    task_seconds = 0.15

    def __init__(self, address: str, plugin_files: Sequence[Path]) -> None:
        self._address = address
        # Read now, so that the workers get the code that this server loaded.
        self._plugins = {file.name: file.read_bytes() for file in plugin_files}
        self._plugins_name = digest({name: code.hex() for name, code in self._plugins.items()})
        self._threads, self._last_staffed = 0, time.monotonic()
        self._deliveries: dict[Lacking, asyncio.Task[None]] = {}

    @property
    def size(self) -> int:
        return max(self._threads, 1)

    async def __aenter__(self) -> Self:
        try:
            self._client = await self._connect()
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot reach the Dask scheduler at {self._address}: {error}"
            ) from None
        self._census = asyncio.create_task(self._count_forever())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._census.cancel()
        with contextlib.suppress(OSError):
            await asyncio.wait_for(self._client.close(), 2)

    async def _connect(self) -> Any:
        client: Any = Client
        connected = await client(
            self._address,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=True,
            timeout=_CONNECT_SECONDS,
        )
        self._threads = sum((await connected.nthreads()).values())
        return connected

    async def _count_forever(self) -> None:
        while True:
            try:
                if self._client.status == "closed":
                    self._client = await self._connect()
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._threads = sum((await self._client.nthreads()).values())
            except Exception as error:
                _log.warning("the Dask scheduler does not answer: %r", error)
                self._threads = 0
            if self._threads:
                self._last_staffed = time.monotonic()
            await asyncio.sleep(_CENSUS_SECONDS)

    async def run(
        self,
        context: Context,
        function: Callable[..., T],
        *args: Any,
        lane: Hashable,
        timeout: float,
    ) -> T:
        parcel = Parcel(
            context.key, cloudpickle.dumps(context), context.folder.name, self._plugins_name
        )
        for _ in range(_DELIVERIES):
            result = await self._submit(parcel, function, args, timeout)
            if isinstance(result, Exception):
                raise result
            if not isinstance(result, Lacking):
                value: T = result
                return value
            files: Mapping[str, Path | bytes] = self._plugins
            if result.folder == parcel.index:
                files = await off_loop(lambda: {f.name: f for f in context.folder.iterdir()})
            await self._deliver_once(result, files)
        raise UnavailableError(f"cannot send the index to the Dask worker {result.worker}")

    async def _submit(self, *arguments: Any) -> Any:
        try:
            future = self._client.submit(cluster_node.run, *arguments, pure=False)
        except Exception as error:
            raise UnavailableError(f"the Dask scheduler does not answer ({error})") from None
        waiting = asyncio.ensure_future(future.result())
        try:
            while not (await asyncio.wait([waiting], timeout=_CENSUS_SECONDS))[0]:
                if time.monotonic() - self._last_staffed > _EMPTY_SECONDS:
                    raise UnavailableError(f"the Dask cluster at {self._address} has no workers")
            if waiting.cancelled() or isinstance(waiting.exception(), OSError | CancelledError):
                raise UnavailableError("the Dask scheduler dropped a task")
            return waiting.result()
        except KilledWorker as error:
            raise WorkerLostError(f"died ({error.last_worker.address})") from None
        finally:
            waiting.cancel()
            future.release()

    async def _deliver_once(self, lacking: Lacking, files: Mapping[str, Path | bytes]) -> None:
        if lacking not in self._deliveries:
            task = self._deliveries[lacking] = asyncio.create_task(self._deliver(lacking, files))
            task.add_done_callback(lambda _: self._deliveries.pop(lacking))
        await asyncio.shield(self._deliveries[lacking])

    async def _deliver(self, lacking: Lacking, files: Mapping[str, Path | bytes]) -> None:
        draft = f"{lacking.folder}.{uuid.uuid4().hex}"
        send = partial(self._client.run, workers=[lacking.worker])
        try:
            for name, file in files.items():
                async with held_off_loop(_opened(file)) as content:
                    while True:
                        piece = await off_loop(content.read, _PIECE_BYTES)
                        await send(cluster_node.append, draft, name, piece)
                        if len(piece) < _PIECE_BYTES:
                            break
            await send(cluster_node.keep, draft, lacking.folder)
        except Exception as error:  # The worker has gone, most likely; the task goes to another.
            _log.warning("could not send files to the Dask worker %s: %r", lacking.worker, error)


@contextlib.contextmanager
def _opened(file: Path | bytes) -> Iterator[IO[bytes]]:
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as content:
        yield content
