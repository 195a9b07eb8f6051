"""Which samples the batch at an address holds: the pipeline's own choice, or the caller's."""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from feedline._wire.address import Address
from feedline._wire.chosen import Chosen
from feedline_service.core.picks import Picks
from feedline_service.scheduling.hosted import Hosted

_PAGED_IN = 1 << 16


class Order(Protocol):
    key: Hashable
    """With an address, it decides the picks."""
    spare_count: int

    def steps_left(self, address: Address) -> int: ...

    def rows(self, address: Address) -> int:
        """Fillers included, unless the pipeline has `last: keep`."""

    def facts(self, address: Address) -> dict[str, Any]:
        """What the batch says of its place, besides its address."""

    async def picks(self, address: Address) -> Picks: ...

    async def spares(self, address: Address, which: range) -> Picks:
        """Some of the samples that a batch with no good one may take a filler from."""


class OwnOrder(Order):
    def __init__(self, hosted: Hosted) -> None:
        self._hosted, self._order, self._last = hosted, hosted.order, hosted.spec.batch.last
        self.key, self.spare_count = None, hosted.samples

    def steps_left(self, address: Address) -> int:
        return address.steps_left(self._order.places, self._last)

    def rows(self, address: Address) -> int:
        is_even = self._last != "keep" and not self._order.budgeting
        return address.batch_size if is_even else len(self._order.positions_of(address))

    def facts(self, address: Address) -> dict[str, Any]:
        return {"step": address.step(self._order.places, self._last)}

    async def picks(self, address: Address) -> Picks:
        positions = self._order.positions_of(address)
        return await self._hosted.picks_at(address.seed, address.epoch, positions, address.starts)

    async def spares(self, address: Address, which: range) -> Picks:
        positions = [(address.offset + each) % self.spare_count for each in which]
        return await self._hosted.picks_at(address.seed, address.epoch, positions, address.starts)


class ChosenOrder(Order):
    """Only the steps of one request, of which the first is at `start`."""

    def __init__(self, hosted: Hosted, start: Address, chosen: Chosen) -> None:
        self._start, self._chosen = start, chosen
        self._least_rows = start.batch_size if hosted.spec.batch.last == "pad" else 1
        self._digests = [chosen.digest(step) for step in range(len(chosen.batches))]
        self.key, self.spare_count = (start, "".join(self._digests)), len(chosen.spares)
        if hosted.resident:
            hosted.resident.expect(np.concatenate(chosen.batches)[:_PAGED_IN].tolist())

    def _index(self, address: Address) -> int:
        return (address.offset - self._start.offset) // address.stride

    def steps_left(self, address: Address) -> int:
        return len(self._digests) - self._index(address)

    def rows(self, address: Address) -> int:
        return max(len(self._chosen.batches[self._index(address)]), self._least_rows)

    def facts(self, address: Address) -> dict[str, Any]:
        digest = self._digests[self._index(address)]
        return {"step": address.offset // address.stride, "chosen": digest}

    async def picks(self, address: Address) -> Picks:
        index = self._index(address)
        ids, occurrences = self._chosen.batches[index], self._chosen.occurrences[index]
        return Picks(address.seed, address.epoch, ids.tolist(), occurrences.tolist())

    async def spares(self, address: Address, which: range) -> Picks:
        ids = self._chosen.spares[which.start : which.stop].tolist()
        return Picks(address.seed, address.epoch, ids, [0] * len(ids))
