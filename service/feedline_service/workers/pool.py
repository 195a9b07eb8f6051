"""Local worker processes. One that dies or hangs is replaced, and costs only its own task."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import cloudpickle

from feedline._errors import UnavailableError, UsageError
from feedline_service.workers import child
from feedline_service.workers.cores import usable_cores
from feedline_service.workers.interface import Context, LostWhileOpeningError, WorkerLostError
from feedline_service.workers.process import WorkerProcess

T = TypeVar("T")
_log = logging.getLogger("feedline")
_OPEN_CONTEXTS = 32
_START_SECONDS = 300.0  # To import, and to open a pipeline: plugins may load a great deal.
_STARTS_BEFORE_FAILING = 3


@dataclass(frozen=True)
class _Task:
    context: Context
    function: Callable[..., Any]
    args: tuple[Any, ...]
    lane: Hashable
    timeout: float
    result: asyncio.Future[Any]


class ProcessPool:
    task_seconds = 0.05

    def __init__(self, size: int | None, preload: Sequence[str] = ()) -> None:
        """Each worker imports the modules in `preload` before it counts as started."""
        if size is not None and size < 1:
            raise UsageError(f"workers should be at least 1, got {size}")
        self.size, self._preload = size or usable_cores(), preload
        self._lanes: dict[Hashable, deque[_Task]] = {}
        self._waiting = asyncio.Semaphore(0)
        self._ready: set[WorkerProcess] = set()
        self._failed_starts = 0

    async def __aenter__(self) -> Self:
        self._slots = [asyncio.create_task(self._keep_a_worker()) for _ in range(self.size)]
        return self

    async def __aexit__(self, *_: object) -> None:
        for slot in self._slots:
            slot.cancel()
        await asyncio.wait(self._slots)

    async def run(
        self,
        context: Context,
        function: Callable[..., T],
        *args: Any,
        lane: Hashable,
        timeout: float,
    ) -> T:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._lanes.setdefault(lane, deque()).append(
            _Task(context, function, args, lane, timeout, result)
        )
        self._waiting.release()
        return await result

    async def _next_task(self) -> _Task:
        while (task := await self._pop()).result.cancelled():
            pass
        return task

    async def _pop(self) -> _Task:
        await self._waiting.acquire()
        lane = next(iter(self._lanes))
        queue = self._lanes.pop(lane)
        task = queue.popleft()
        if queue:
            self._lanes[lane] = queue  # To the back of the line.
        return task

    def _put_back(self, task: _Task) -> None:
        self._lanes.setdefault(task.lane, deque()).appendleft(task)
        self._waiting.release()

    async def _keep_a_worker(self) -> None:
        while True:
            try:
                await self._work_until_lost()
            except WorkerLostError as error:
                _log.warning("a worker %s; starting another", error)
            except Exception as error:
                _log.error("a worker could not start: %s", error)
                self._failed_starts += 1
                if not self._ready and self._failed_starts >= _STARTS_BEFORE_FAILING * self.size:
                    await self._fail_waiting(f"the server cannot start a worker: {error}")
                await asyncio.sleep(min(0.1 * self._failed_starts, 1))

    async def _fail_waiting(self, reason: str) -> None:
        while not self._waiting.locked():
            if not (result := (await self._pop()).result).cancelled():
                result.set_exception(UnavailableError(reason))

    async def _work_until_lost(self) -> None:
        worker = WorkerProcess()
        opened: dict[str, None] = {}
        try:
            try:
                await worker.call(child.import_modules, self._preload, timeout=_START_SECONDS)
            except WorkerLostError as error:
                raise ChildProcessError(f"it {error}") from None
            self._ready.add(worker)
            self._failed_starts = 0
            while True:
                task = await self._next_task()
                if death := worker.death:  # While it was idle, so the task is not to blame.
                    self._put_back(task)
                    raise WorkerLostError(death)
                try:
                    value = await _perform(task, worker, opened)
                except Exception as error:
                    if not task.result.done():
                        task.result.set_exception(error)
                    if isinstance(error, WorkerLostError):
                        raise
                else:
                    if not task.result.done():
                        task.result.set_result(value)
                task = value = None  # type: ignore[assignment]  # An idle worker holds no pixels.
        finally:
            self._ready.discard(worker)
            worker.stop()


async def _perform(task: _Task, worker: WorkerProcess, opened: dict[str, None]) -> Any:
    key = task.context.key
    if key in opened:
        del opened[key]
    else:
        oldest = next(iter(opened)) if len(opened) >= _OPEN_CONTEXTS else None
        opened.pop(oldest or "", None)
        context = cloudpickle.dumps(task.context)
        try:
            timeout = max(_START_SECONDS, task.timeout)
            await worker.call(child.open_context, key, context, oldest, timeout=timeout)
        except WorkerLostError as error:
            raise LostWhileOpeningError(f"{error} while opening the pipeline") from None
    opened[key] = None
    return await worker.call(
        child.run_in_context, key, task.function, task.args, timeout=task.timeout
    )
