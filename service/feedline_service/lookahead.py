"""A run of batches, made a bounded way ahead of whoever reads them."""

import asyncio
import math
from collections import deque

from feedline._wire.steps import Address
from feedline_service.batches import BatchMaker, discard


class Lookahead:
    def __init__(self, maker: BatchMaker, start: Address, steps: int | None = None) -> None:
        self._maker, self._start = maker, start
        in_epoch = start.steps_left(maker.hosted.samples, maker.hosted.spec.batch.last)
        self._steps = in_epoch if steps is None else min(steps, in_epoch)
        self._begun = 0
        self._making: deque[asyncio.Task[list[memoryview]]] = deque()

    @property
    def ended(self) -> bool:
        return self._begun == self._steps and not self._making

    async def next(self, patience: float | None = None) -> list[memoryview] | None:
        """The next batch's payload, or None if it is not ready within `patience` seconds."""
        self._top_up()
        await asyncio.wait([self._making[0]], timeout=patience)
        if not self._making[0].done():
            return None
        payload = self._making.popleft().result()
        self._top_up()
        return payload

    def _top_up(self) -> None:
        # Enough that every worker has a task in hand and another waiting.
        tasks_per_batch = self._maker.task_count(self._start.batch_size)
        depth = max(2, math.ceil(2 * self._maker.workers.size / tasks_per_batch))
        while len(self._making) < depth and self._begun < self._steps:
            batch = self._maker.make(self._start.after(self._begun), urgent=not self._begun)
            self._making.append(asyncio.create_task(batch))
            self._begun += 1

    def close(self) -> None:
        discard(self._making)
        self._making.clear()
        self._steps = self._begun
