"""`feedline.local`: the server's engine on a thread of the trainer's process, with no socket."""

import asyncio
import concurrent.futures
import contextlib
import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline._errors import UsageError
from feedline._loading.feed import Terms
from feedline._specs.pipeline import PipelineSpec
from feedline._wire.address import Address
from feedline._wire.buffers import Allocate
from feedline._wire.features import UNDERSTOOD
from feedline_service.core.limits import Limits
from feedline_service.hosting.engine import make_engine
from feedline_service.scheduling.batches import BatchMaker
from feedline_service.scheduling.hosted import Hosted
from feedline_service.scheduling.lookahead import Lookahead

T = TypeVar("T")


class _EngineThread:
    """An event loop that runs an engine until it is closed."""

    def __init__(self, spec: PipelineSpec, workers: int | None, outage_timeout: float) -> None:
        limits = replace(Limits.configured({"allow_hub": "yes"}), outage_timeout=outage_timeout)
        self._cleanup = contextlib.ExitStack()
        self.engine = self._cleanup.enter_context(make_engine(limits, workers=workers))
        self.hosted: concurrent.futures.Future[Hosted] = concurrent.futures.Future()
        self._process = os.getpid()
        self._closing = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._life = self._loop.create_task(self._live(spec))
        self._thread = threading.Thread(target=self._run, name="feedline-local", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with self._cleanup, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._life]))

    async def _live(self, spec: PipelineSpec) -> None:
        try:
            async with self.engine.hosting(spec) as hosted:
                self.hosted.set_result(hosted)
                await asyncio.Future()
        except Exception as error:
            self.hosted.set_exception(error)

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if self._process != os.getpid() or self._closing.locked():
            work.close()
            raise UsageError("this local loader is closed, or belongs to another process")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        if self._process == os.getpid() and self._closing.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # The loop has ended if indexing failed.
                self._loop.call_soon_threadsafe(self._life.cancel)
            if threading.current_thread() is not self._thread:
                self._thread.join()


class LocalFeed:
    listeners = ()

    def __init__(self, spec: PipelineSpec, workers: int | None, outage_timeout: float) -> None:
        self._thread = _EngineThread(spec, workers, outage_timeout)
        self._finalizer = weakref.finalize(self, self._thread.close)
        try:
            self._hosted = self._thread.hosted.result()
        except BaseException:
            self.close()
            raise
        for warning in self._hosted.warnings(math.inf):
            warnings.warn(warning, stacklevel=3)

    def describe(self, *, wait: bool) -> dict[str, Any]:
        return {"status": "ready", **self._hosted.describe()}

    def stats(self) -> list[dict[str, Any]]:
        async def stats() -> dict[str, Any]:
            return self._hosted.stats(self._thread.engine.workers)

        return [self._thread.submit(stats()).result()]

    def stream(self, terms: Terms, start: Address, steps: int) -> "_LocalStream":
        engine = self._thread.engine
        maker = BatchMaker(
            self._hosted, engine.workers, UNDERSTOOD, skip_crashes=terms.skip_crashes
        )
        batches = Lookahead(maker, engine.shared_batches, start)
        return _LocalStream(self._thread, batches, terms.allocate)

    def close(self) -> None:
        self._finalizer()


class _LocalStream:
    _PATIENCE = 0.1  # How soon an interruption is noticed.

    def __init__(self, thread: _EngineThread, batches: Lookahead, allocate: Allocate) -> None:
        self._thread, self._batches, self._allocate = thread, batches, allocate
        self._interrupted, self.starved = False, 0.0

    def read(self) -> NDArray[np.uint8]:
        started = time.monotonic()
        while not self._interrupted:
            step = self._thread.submit(self._batches.next(self._PATIENCE))
            while not (self._interrupted or concurrent.futures.wait([step], self._PATIENCE).done):
                pass
            if not self._interrupted and (payload := step.result()):
                self.starved += time.monotonic() - started  # There is no network to blame.
                whole = self._allocate((payload.size,), np.uint8)
                return np.concatenate(
                    [np.frombuffer(piece, np.uint8) for piece in payload.pieces], out=whole
                )
        raise UsageError("the loader is closed")

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        async def close() -> None:
            self._batches.close()

        with contextlib.suppress(UsageError, RuntimeError):
            self._thread.submit(close())
