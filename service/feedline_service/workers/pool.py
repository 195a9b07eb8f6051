"""Local worker processes. One that dies or hangs is replaced, and costs only its own task."""

import asyncio
import importlib
import logging
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import cloudpickle

from feedline._errors import UsageError
from feedline_service.workers import child
from feedline_service.workers.cores import usable_cores
from feedline_service.workers.interface import Context, WorkerLostError
from feedline_service.workers.process import WorkerProcess

T = TypeVar("T")
_log = logging.getLogger("feedline")
_OPEN_CONTEXTS = 32


@dataclass(frozen=True)
class _Task:
    context: Context
    function: Callable[..., Any]
    args: tuple[Any, ...]
    timeout: float
    result: asyncio.Future[Any]


class ProcessPool:
    def __init__(self, size: int | None) -> None:
        if size is not None and size < 1:
            raise UsageError(f"workers should be at least 1, got {size}")
        self.size = size or usable_cores()
        self._lanes: dict[Hashable, deque[_Task]] = {}
        self._waiting = asyncio.Semaphore(0)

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
            _Task(context, function, args, timeout, result)
        )
        self._waiting.release()
        return await result

    async def _next_task(self) -> _Task:
        while True:
            await self._waiting.acquire()
            lane = next(iter(self._lanes))
            queue = self._lanes.pop(lane)
            task = queue.popleft()
            if queue:
                self._lanes[lane] = queue  # To the back of the line.
            if not task.result.cancelled():
                return task

    async def _keep_a_worker(self) -> None:
        while True:
            try:
                await self._work_until_lost()
            except WorkerLostError as error:
                _log.warning("a worker %s; starting another", error)
            except Exception as error:
                # Fails a task for each try, so that callers get an error and do not wait for ever.
                task = await self._next_task()
                task.result.set_exception(WorkerLostError(f"could not start ({error})"))

    async def _work_until_lost(self) -> None:
        worker = WorkerProcess()
        opened: dict[str, None] = {}
        try:
            try:
                await worker.call(_warm_up)
            except WorkerLostError as error:
                raise ChildProcessError(error) from None
            while True:
                task = await self._next_task()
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
            worker.stop()


async def _perform(task: _Task, worker: WorkerProcess, opened: dict[str, None]) -> Any:
    key = task.context.key
    if key in opened:
        del opened[key]
    else:
        oldest = next(iter(opened)) if len(opened) >= _OPEN_CONTEXTS else None
        opened.pop(oldest or "", None)
        await worker.call(child.open_context, key, cloudpickle.dumps(task.context), oldest)
    opened[key] = None
    return await worker.call(
        child.run_in_context, key, task.function, task.args, timeout=task.timeout
    )


def _warm_up() -> None:
    importlib.import_module("feedline_service.runner")
