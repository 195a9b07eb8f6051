"""Makes a batch once for all the streams that want it at about the same time.

A stream joins a batch that is being made or read. After its last reader, a batch is kept only for
a stream that is on its way there, and only in room that nobody needs. So no stream ever waits for
another.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, replace

from feedline._wire.address import Address
from feedline_service.scheduling.batches import BatchMaker, Payload
from feedline_service.scheduling.budget import Budget, Lease
from feedline_service.workers.interface import discard

_BETWEEN_EPOCHS_SECONDS = 2.0  # How long a job that has ended an epoch is expected back.


@dataclass(eq=False)
class SharedBatch:
    address: Address
    task: asyncio.Task[Payload]
    lease: Lease
    readers: int = 1

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)


@dataclass(eq=False)
class Cursor:
    """The batches that one stream has yet to ask for."""

    kind: Hashable
    next: Address
    steps: int
    may_go_on: bool
    """It runs to the end of its epoch, so its job is likely to ask for the next."""

    @property
    def next_epoch(self) -> Address:
        return replace(self.next, epoch=self.next.epoch + 1, offset=0)

    def wants(self, address: Address) -> bool:
        in_next_epoch = self.may_go_on and address.epoch == self.next.epoch + 1
        start = self.next_epoch if in_next_epoch else self.next
        steps, rest = divmod(address.offset - start.offset, start.stride)
        in_reach = steps >= 0 and (in_next_epoch or steps < self.steps)
        return address.epoch == start.epoch and not rest and in_reach


class _Group:
    """The streams for which one epoch and offset mean the same bytes."""

    def __init__(self) -> None:
        self.cursors: list[Cursor] = []
        self.batches: dict[Address, SharedBatch] = {}


class SharedBatches:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._groups: dict[Hashable, _Group] = {}
        budget.make_room = self._drop_all_kept

    def enter(self, maker: BatchMaker, start: Address, steps: int, may_go_on: bool) -> Cursor:
        cursor = Cursor((maker.terms, replace(start, epoch=0, offset=0)), start, steps, may_go_on)
        cursors = self._groups.setdefault(cursor.kind, _Group()).cursors
        for earlier in cursors:
            if earlier.may_go_on and not earlier.steps and earlier.next_epoch == start:
                earlier.may_go_on = False  # Its job has come back, as this stream.
                break
        cursors.append(cursor)
        return cursor

    def leave(self, cursor: Cursor) -> None:
        if cursor.may_go_on and not cursor.steps:
            asyncio.get_running_loop().call_later(_BETWEEN_EPOCHS_SECONDS, self._forget, cursor)
        else:
            self._forget(cursor)

    def join_next(self, cursor: Cursor) -> SharedBatch | None:
        batch = self._groups[cursor.kind].batches.get(cursor.next)
        if batch is None or batch.has_failed:
            return None
        batch.readers += 1
        _advance(cursor)
        return batch

    def begin_next(
        self, cursor: Cursor, maker: BatchMaker, lease: Lease, *, urgent: bool
    ) -> SharedBatch:
        task = asyncio.create_task(maker.make(cursor.next, lease, urgent=urgent))
        batch = SharedBatch(cursor.next, task, lease)
        self._groups[cursor.kind].batches[batch.address] = batch
        _advance(cursor)
        return batch

    def let_go(self, cursor: Cursor, batch: SharedBatch) -> None:
        batch.readers -= 1
        group = self._groups[cursor.kind]
        is_whole = batch.task.done() and not batch.has_failed
        if not (batch.readers or (is_whole and self.budget.can_keep and _is_wanted(group, batch))):
            _drop(group, batch)

    def _forget(self, cursor: Cursor) -> None:
        group = self._groups[cursor.kind]
        group.cursors.remove(cursor)
        for batch in list(group.batches.values()):
            if not (batch.readers or _is_wanted(group, batch)):
                _drop(group, batch)
        if not group.cursors:
            del self._groups[cursor.kind]

    def _drop_all_kept(self) -> None:
        for group in self._groups.values():
            for batch in [batch for batch in group.batches.values() if not batch.readers]:
                _drop(group, batch)


def _advance(cursor: Cursor) -> None:
    cursor.next, cursor.steps = cursor.next.after(1), cursor.steps - 1


def _is_wanted(group: _Group, batch: SharedBatch) -> bool:
    return any(cursor.wants(batch.address) for cursor in group.cursors)


def _drop(group: _Group, batch: SharedBatch) -> None:
    if group.batches.get(batch.address) is batch:
        del group.batches[batch.address]
    discard([batch.task])
    batch.lease.close()
