"""A run of batches, made a bounded way ahead of whoever reads them."""

import asyncio
import math
from collections import deque

from feedline._wire.steps import Address
from feedline_service.batches import BatchMaker
from feedline_service.budget import Budget, Lease
from feedline_service.samples import discard


class Lookahead:
    def __init__(
        self, maker: BatchMaker, budget: Budget, start: Address, steps: int | None = None
    ) -> None:
        self._maker, self._budget, self._start = maker, budget, start
        in_epoch = start.steps_left(maker.hosted.samples, maker.hosted.spec.batch.last)
        self._steps = in_epoch if steps is None else min(steps, in_epoch)
        self._begun = 0
        self._making: deque[tuple[asyncio.Task[list[memoryview]], Lease]] = deque()
        self._handed_over: Lease | None = None

    @property
    def ended(self) -> bool:
        return self._begun == self._steps and not self._making

    def admit(self) -> None:
        """Raises UnavailableError if the server has no room for one more run."""
        self._budget.admit(self._maker.expected_bytes(self._start) or 1)

    async def next(self, patience: float | None = None) -> list[memoryview] | None:
        """The next batch's payload, or None if it is not ready within `patience` seconds.

        The caller has let go of the one before.
        """
        self._release()
        self._top_up()
        if not self._making:  # With no room to spare, it waits its turn.
            self._begin(Lease(self._budget))
        task, lease = self._making[0]
        await asyncio.wait([task], timeout=patience)
        if not (task.done() and self._making):
            return None
        self._making.popleft()
        self._handed_over = lease
        payload = task.result()
        self._top_up()
        return payload

    def _top_up(self) -> None:
        # Room for a later batch, held while an earlier one waits for its own, could deadlock.
        if self._making and not self._making[0][1].size:
            return
        # Enough that every worker has a task in hand and another waiting.
        tasks_per_batch = self._maker.samples.task_count(self._start.batch_size)
        depth = max(2, math.ceil(2 * self._maker.workers.size / tasks_per_batch))
        while len(self._making) < depth and self._begun < self._steps:
            size = self._maker.expected_bytes(self._start.after(self._begun))
            if size is None or not self._budget.can_spare(size + 1):
                return
            self._begin(Lease(self._budget, size + 1))

    def _begin(self, lease: Lease) -> None:
        address = self._start.after(self._begun)
        batch = self._maker.make(address, lease, urgent=not self._making)
        self._making.append((asyncio.create_task(batch), lease))
        self._begun += 1

    def _release(self) -> None:
        if self._handed_over:
            self._handed_over.close()
        self._handed_over = None

    def close(self) -> None:
        discard(task for task, _ in self._making)
        self._release()
        while self._making:
            self._making.pop()[1].close()
        self._steps = self._begun
