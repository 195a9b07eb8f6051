"""Gets a batch's picks from the epoch's order. Thousands cost little more than one."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache, partial

from feedline_service.core.picks import Picks
from feedline_service.order.epoch_order import EpochOrder
from feedline_service.scheduling.resident import ResidentRows
from feedline_service.storage.index_files import IndexFiles
from feedline_service.workers.threads import off_loop

_PICKED_AHEAD = 1024
_POSITIONS_AHEAD = 8192  # A weighted order's cost grows with the stretch that it spans.
_STRETCHES_KEPT = 256
_PICKED_ON_THE_LOOP = 1 << 14


class Picker:
    def __init__(self, order: EpochOrder, files: IndexFiles, resident: ResidentRows | None) -> None:
        self._order, self._resident = order, resident
        # Not a method, which would keep a deleted pipeline's order in a cycle.
        self._begin = partial(_begin, order, files, asyncio.Lock())
        self._stretch = lru_cache(_STRETCHES_KEPT)(self._begin)

    async def at(self, seed: int, epoch: int, positions: Sequence[int], starts: str = "") -> Picks:
        """A rank's next batches are picked too, and remembered."""
        if not isinstance(positions, range):
            return await self._begin(seed, epoch, positions, starts)
        ahead = min(_PICKED_AHEAD, _POSITIONS_AHEAD // positions.step)
        if not 0 < len(positions) < ahead:
            return await self._begin(seed, epoch, positions, starts)
        within = positions.start // positions.step % ahead
        run = range(positions.start - within * positions.step, self._order.length, positions.step)
        try:
            stretch = await asyncio.shield(self._stretch(seed, epoch, run[: 2 * ahead], starts))
        except Exception:
            self._stretch.cache_clear()  # A failure must not be remembered.
            raise
        if self._resident and within < len(positions):  # Once for each stretch.
            self._resident.expect(stretch.ids)
        return stretch.part(within, within + len(positions))


def _begin(
    order: EpochOrder,
    files: IndexFiles,
    turn: asyncio.Lock,
    seed: int,
    epoch: int,
    positions: Sequence[int],
    starts: str,
) -> asyncio.Future[Picks]:
    async def in_a_thread() -> Picks:
        # One by one. Else each of a thousand ranks would work out what the first is about to
        # remember, and their threads would crowd the event loop out of the interpreter.
        async with turn:
            return await off_loop(files.watching(order.at), seed, epoch, positions, starts)

    if order.reads_index or len(positions) > _PICKED_ON_THE_LOOP:
        return asyncio.create_task(in_a_thread())
    picks: asyncio.Future[Picks] = asyncio.Future()
    picks.set_result(order.at(seed, epoch, positions))
    return picks
