"""Makes the batch at an address, from tasks spread over the workers."""

import asyncio
import logging
import math
from collections.abc import Collection
from dataclasses import asdict
from itertools import pairwise

import numpy as np

from feedline._batch import SkippedSample
from feedline._errors import DataError
from feedline._wire.payload import write_payload
from feedline._wire.steps import Address
from feedline_service.collate import collate, finish_on_server, steps_beyond
from feedline_service.hosted import Hosted
from feedline_service.rows import Rows
from feedline_service.runner import Draw, Outcome, Runner
from feedline_service.workers.interface import WorkerLostError, Workers

_log = logging.getLogger("feedline")

FILLER_SEARCH = 1000
TRIES = 3
# Long enough to hide the cost of a message, short enough that streams take turns briskly.
_TASK_SECONDS = 0.025
_FIRST_TASK_SAMPLES = 8


class BatchMaker:
    """Makes one caller's batches. Its tasks form one lane, so callers share the workers evenly."""

    def __init__(self, hosted: Hosted, workers: Workers, accepted: Collection[str]) -> None:
        self.hosted, self.workers = hosted, workers
        self._accepted = accepted

    def task_count(self, samples: int) -> int:
        cost = self.hosted.seconds_per_sample
        return math.ceil(samples / (max(1, _TASK_SECONDS / cost) if cost else _FIRST_TASK_SAMPLES))

    async def make(self, address: Address, *, urgent: bool = True) -> list[memoryview]:
        """The pieces of the batch's payload. An urgent batch is spread over every worker."""
        hosted = self.hosted
        draw = hosted.draw(address.seed, address.epoch, address.positions(hosted.samples))
        tasks = max(self.task_count(len(draw.ids)), self.workers.size if urgent else 1)
        outcomes = await self._make_samples(draw, tasks)
        skipped = [outcome for outcome in outcomes if isinstance(outcome, SkippedSample)]
        for bad in skipped:
            complaint = f"{bad.name} failed in {bad.op}: {bad.reason}"
            if hosted.spec.on_error == "fail":
                raise DataError(f"{complaint} (on_error: skip would leave it out)")
            _log.warning("skipped: %r", complaint)
        rows = await self._with_fillers(outcomes, address)

        columns = collate(hosted, rows, address)
        for name, column in columns.items():
            if steps_beyond(column, self._accepted):
                columns[name] = await asyncio.to_thread(finish_on_server, column, self._accepted)
        facts = {
            "fingerprint": str(hosted.fingerprint),
            "epoch": address.epoch,
            "offset": address.offset,
            "step": address.step(hosted.samples, hosted.spec.batch.last),
            "skipped": [asdict(bad) for bad in skipped],
        }
        ids = np.array([sample_id for run in rows for sample_id in run.ids], np.int64)
        valid = np.repeat([run.valid for run in rows], [len(run.ids) for run in rows])
        return write_payload(columns, ids, valid, facts)

    async def _with_fillers(self, outcomes: list[Outcome], address: Address) -> list[Rows]:
        good = [outcome for outcome in outcomes if isinstance(outcome, Rows)]
        missing = address.batch_size - sum(len(run.ids) for run in good)
        if good and (not missing or self.hosted.spec.batch.last == "keep"):
            return good
        filler = (good[0] if good else await self._first_good(address)).filler()
        if self.hosted.spec.batch.last == "keep":
            return [filler]
        in_place = [outcome if isinstance(outcome, Rows) else filler for outcome in outcomes]
        return in_place + [filler] * (missing - (len(outcomes) - len(good)))

    async def _first_good(self, address: Address) -> Rows:
        samples, tried = self.hosted.samples, 0
        bound = min(samples, FILLER_SEARCH)
        while True:
            looks = range(tried, min(2 * tried + 1, bound))
            positions = [(address.offset + look) % samples for look in looks]
            draw = self.hosted.draw(address.seed, address.epoch, positions)
            for outcome in await self._make_samples(draw, self.task_count(len(positions))):
                if isinstance(outcome, Rows):
                    return outcome
                if (tried := tried + 1) == bound:
                    raise DataError(
                        f"found no good sample among {bound:,} in a row; the last, "
                        f"{outcome.name}, failed in {outcome.op}: {outcome.reason}"
                    )

    async def _make_samples(self, draw: Draw, task_count: int) -> list[Outcome]:
        count = len(draw.ids)
        cuts = sorted({count * task // task_count for task in range(task_count)} | {count})
        tasks = [asyncio.create_task(self._run(draw.part(*cut))) for cut in pairwise(cuts)]
        try:
            # In order, so that the error reported does not depend on which worker was quicker.
            return [outcome for task in tasks for outcome in await task]
        finally:
            discard(tasks)

    async def _run(self, draw: Draw, tries: int = TRIES) -> list[Outcome]:
        hosted = self.hosted
        try:
            outcomes, seconds = await self.workers.run(
                hosted.recipe, Runner.make, draw, lane=self, timeout=hosted.limits.sample_timeout
            )
        except WorkerLostError as error:
            if len(draw.ids) > 1:  # One by one, to learn whether a sample is to blame.
                return await self._make_samples(draw, len(draw.ids))
            if tries > 1:
                return await self._run(draw, tries - 1)
            name = hosted.name_of(draw.ids[0])
            raise DataError(f"{name} was tried {TRIES} times, and its worker {error}") from None
        cost = seconds / len(draw.ids)
        hosted.seconds_per_sample = 0.8 * (hosted.seconds_per_sample or cost) + 0.2 * cost
        return outcomes


def discard(
    tasks: Collection[asyncio.Task[list[Outcome]] | asyncio.Task[list[memoryview]]],
) -> None:
    """Cancels tasks whose results, or errors, nobody wants any more."""
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()
