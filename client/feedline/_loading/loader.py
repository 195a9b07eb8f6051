"""The sync and async loaders: thin shells over one position and one kind of pass."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, Self

from feedline._batch import Batch
from feedline._errors import StateError, UsageError
from feedline._loading.exiting import end_before_exit
from feedline._loading.feed import Device, Feed, Terms
from feedline._loading.meter import LoaderStats, Meter
from feedline._loading.options import whole_number
from feedline._loading.position import Pinned, Position, check_state
from feedline._loading.prefetch import Prefetcher
from feedline._loading.ranks import resolve_rank
from feedline._loading.skips import SkipCount
from feedline._loading.wrappers import Claim, data_worker, refuse_second_sharding
from feedline._verdict import Verdict, judge
from feedline._wire.address import Address
from feedline._wire.buffers import Recycler

_PATIENCE = 0.2  # Bounds how long a cancelled async wait keeps its thread.


class _BaseLoader:
    def __init__(self, feed: Feed, options: Mapping[str, Any]) -> None:
        self._feed, self._options = feed, options
        self._position = Position(options["epoch"])
        self._loaded_seed: int | None = None
        self._pass: weakref.ref[_Pass] | None = None
        self._prefilled: tuple[tuple[Address, Device | None], Prefetcher] | None = None
        self._closed = False
        self._buffers = Recycler()
        self._meter = Meter()
        if (description := feed.describe(wait=False))["status"] == "ready":
            self._pinned = Pinned.of(description)

    @cached_property
    def _pinned(self) -> Pinned:
        return Pinned.of(self._feed.describe(wait=True))

    @cached_property
    def _share(self) -> tuple[int, int]:
        return resolve_rank(self._options.get("rank"), self._options.get("world_size"))

    @property
    def _seed(self) -> int:
        if self._loaded_seed is not None:
            return self._loaded_seed
        return int(self._options.get("seed", self._pinned.seed))

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._position.epoch

    def __len__(self) -> int:
        """The steps in a full epoch: the same on every rank."""
        return self._steps_left(replace(self._address(), offset=0))

    def describe(self) -> Mapping[str, Any]:
        """The pipeline's description: its fields, classes, vocabularies and more."""
        return self._feed.describe(wait=True)

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """The rate so far, and the share of time that the trainer waited. `reset` starts anew."""
        stats = self._meter.stats()
        if reset:
            self._meter = Meter()
        return stats

    def verdict(self) -> Verdict:
        """What holds training back, from `stats()` and the server's own, which it asks for."""
        return judge(self._feed.stats(), self.stats())

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of an epoch. Naming the current one changes nothing."""
        if (epoch := whole_number("epoch", epoch)) != self.epoch:
            self._position.set_epoch(epoch)
            self._stop_pass()
            self._drop_prefilled()

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank, that counts the batches handed over so far."""
        return self._position.save(self._pinned, self._seed)

    def load_state_dict(
        self, state: Mapping[str, Any], *, allow_transform_change: bool = False
    ) -> None:
        """Goes on from a saved state, with its seed, on any world size and batch size."""
        check_state(state, self._pinned, allow_transform_change)
        if self._options.get("seed", state["seed"]) != state["seed"]:
            raise StateError(
                f"the state has seed {state['seed']}, but the loader was made with "
                f"seed={self._options['seed']}; leave that out to go on with the saved run"
            )
        self._stop_pass()
        self._drop_prefilled()
        self._position.load(state)
        self._loaded_seed = state["seed"]

    def close(self) -> None:
        """Ends the stream and releases everything. The state can still be saved."""
        self._closed = True
        self._stop_pass()
        self._drop_prefilled()
        self._buffers.clear()
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _address(self) -> Address:
        batch_size = self._options.get("batch_size", self._pinned.batch_size)
        return Address(self._seed, self.epoch, self._position.offset, batch_size, *self._share)

    def _steps_left(self, address: Address) -> int:
        return address.steps_left(self._pinned.samples, self._pinned.last)

    def _stop_pass(self) -> None:
        if self._pass and (current := self._pass()):
            current.stop()
        self._pass = None

    def _prefetch(self, device: Device | None, *, endless: bool) -> Prefetcher:
        """A source of batches from the position on: the one that `prefill` began, if it fits."""
        wanted = self._address(), device
        if self._prefilled and self._prefilled[0] == wanted and not self._prefilled[1].inherited:
            (_, prefetcher), self._prefilled = self._prefilled, None
            if endless:
                prefetcher.go_on_forever()
            return prefetcher
        self._drop_prefilled()
        return self._new_prefetcher(*wanted, endless=endless)

    def _new_prefetcher(
        self, start: Address, device: Device | None, *, endless: bool
    ) -> Prefetcher:
        options = self._options
        terms = Terms(
            self._pinned.fingerprint,
            device.allocate if device else self._buffers.empty,
            options["skip_crashes"],
            options["max_frame_bytes"],
            device,
        )
        prefetcher = Prefetcher(
            self._feed,
            self._pinned,
            start,
            terms,
            endless=endless,
            depth=options["prefetch"],
            reconnect_timeout=options["reconnect_timeout"],
        )
        if device:
            end_before_exit(prefetcher)
        return prefetcher

    def _prefilling(self, device: Device | None = None) -> Prefetcher | None:
        """Where the next batches are gathering, or None if there will be none."""
        if self._closed:
            raise UsageError("the loader is closed")
        current = self._pass() if self._pass else None
        if current and current._prefetcher and not current._prefetcher.inherited:
            return current._prefetcher
        if self._position.spent:
            return None
        start = self._address()
        if not self._position.survives_rewind:
            start = replace(start, offset=0)
        wanted = start, device
        if not self._prefilled or self._prefilled[0] != wanted or self._prefilled[1].inherited:
            self._drop_prefilled()
            self._prefilled = wanted, self._new_prefetcher(*wanted, endless=False)
        return self._prefilled[1]

    def _drop_prefilled(self) -> None:
        if self._prefilled:
            self._prefilled[1].close()
        self._prefilled = None

    __del__ = _drop_prefilled


class _Pass:
    """One iteration. Not a generator: after an error, that would report a false end of epoch."""

    def __init__(self, loader: _BaseLoader, device: Device | None = None, *, endless: bool) -> None:
        self._loader, self._device, self._endless = loader, device, endless
        self._claim: Claim | None = None
        self._prefetcher: Prefetcher | None = None
        self._done = self._superseded = False
        self._skips = SkipCount()
        self._handed_at: float | None = None
        if not endless:
            loader._stop_pass()
            loader._position.rewind()

    def stop(self) -> None:
        self._superseded = True
        self._release()

    def _release(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = None

    __del__ = _release

    def _open(self) -> Prefetcher | None:
        """Where the next batch will come from, or None at the end."""
        loader = self._loader
        if self._done:
            return None
        if loader._closed:
            raise UsageError("the loader is closed")
        if self._superseded and not self._endless:
            raise UsageError("this iterator is stale: its loader was moved or iterated again")
        if self._prefetcher and not self._prefetcher.inherited:
            return self._prefetcher
        loader._stop_pass()
        loader._pass, self._superseded = weakref.ref(self), False
        if self._endless and len(loader) == 0:
            raise UsageError("an epoch has no steps: last: drop needs one full batch for each rank")
        if loader._position.spent or not loader._steps_left(loader._address()):
            loader._position.finish_epoch()
            if not self._endless:
                self._done = True
                return None
        self._check_wrappers()
        self._prefetcher = loader._prefetch(self._device, endless=self._endless)
        return self._prefetcher

    def _check_wrappers(self) -> None:
        worker = data_worker()
        if not (worker and "rank" in self._loader._options):  # Else the ranks may be the workers.
            refuse_second_sharding(self._loader._address().world_size)
        if worker and worker.num_workers > 1:
            self._claim = self._claim or Claim(worker)

    def _take(self, prefetcher: Prefetcher, asked_at: float) -> Batch:
        (batch, size, finishing_seconds), meter = prefetcher.take(), self._loader._meter
        meter.trained += asked_at - (self._handed_at or asked_at)
        self._handed_at = time.perf_counter()
        meter.waited += self._handed_at - asked_at
        meter.batches += 1
        meter.samples += len(batch.ids)
        meter.received_bytes += size
        meter.finished += finishing_seconds
        return batch

    def _hand_over(self, prefetcher: Prefetcher, asked_at: float) -> Batch:
        loader = self._loader
        try:
            batch = self._take(prefetcher, asked_at)
            self._skips = self._skips.after(batch, loader._options["max_skipped"])
            if loader._options["id_fields"]:
                _add_id_fields(batch)
            if self._claim:
                self._claim.watch(batch, (loader._pinned.fingerprint, loader._address()))
            following = loader._address().after(1)
            if loader._steps_left(following):
                loader._position.advance(following.offset)
                return batch
        except BaseException:
            self._release()  # The next call starts again from the position.
            raise
        loader._position.finish_epoch()
        self._skips = SkipCount()
        if not self._endless:
            self._done = True
            self._release()
        return batch


def _add_id_fields(batch: Batch) -> None:
    if taken := batch.keys() & {"ids", "valid"}:
        raise UsageError(f"id_fields would overwrite the pipeline's own field {taken.pop()!r}")
    batch.update(ids=batch.ids, valid=batch.valid)


class _SyncPass(_Pass, Iterator[Batch]):
    def __next__(self) -> Batch:
        asked_at = time.perf_counter()
        if (prefetcher := self._open()) is None:
            raise StopIteration
        prefetcher.wait(None)
        return self._hand_over(prefetcher, asked_at)


class _AsyncPass(_Pass, AsyncIterator[Batch]):
    async def __anext__(self) -> Batch:
        asked_at = time.perf_counter()
        if self._prefetcher is None:
            await asyncio.to_thread(lambda: self._loader._pinned)
        if (prefetcher := self._open()) is None:
            raise StopAsyncIteration
        while not prefetcher.wait(0):
            await asyncio.to_thread(prefetcher.wait, _PATIENCE)
        return self._hand_over(prefetcher, asked_at)


class Sampler:
    """Stands where training loops and Lightning look for a DistributedSampler."""

    def __init__(self, loader: _BaseLoader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """As the loader's, except that naming a later epoch leaves a loaded state in force."""
        self._loader.set_epoch(self._loader._position.epoch_for(whole_number("epoch", epoch)))


class Loader(_BaseLoader):
    """One rank's batches. Made by `Client.loader` and `feedline.local`."""

    batch_sampler = None  # Lightning reads this on whatever has a `sampler`.

    def __iter__(self) -> Iterator[Batch]:
        """One epoch."""
        return _SyncPass(self, endless=False)

    def forever(self) -> Iterator[Batch]:
        """Goes on from the current position through every epoch."""
        return _SyncPass(self, endless=True)

    def prefill(self) -> None:
        """Waits until `prefetch` batches are ready, or all that the epoch has left."""
        self._prefill(None)

    @property
    def sampler(self) -> Sampler:
        """Has only `set_epoch`."""
        return Sampler(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise UsageError(
            "a loader is no dataset: it already shards, batches and prefetches, so iterate over "
            "it with no DataLoader around it. For tensors, use feedline.torch.TorchLoader(loader)"
        )

    def _iterate(self, device: Device | None, *, endless: bool) -> Iterator[Batch]:
        return _SyncPass(self, device, endless=endless)

    def _prefill(self, device: Device | None) -> None:
        if prefetcher := self._prefilling(device):
            prefetcher.wait_until_full(None)


class AsyncLoader(_BaseLoader):
    """The `async for` form of `Loader`. Made by `Client.aloader`."""

    def __aiter__(self) -> AsyncIterator[Batch]:
        """One epoch."""
        return _AsyncPass(self, endless=False)

    def forever(self) -> AsyncIterator[Batch]:
        """Goes on from the current position through every epoch."""
        return _AsyncPass(self, endless=True)

    async def prefill(self) -> None:
        """Waits until `prefetch` batches are ready, or all that the epoch has left."""
        await asyncio.to_thread(lambda: self._pinned)
        prefetcher = self._prefilling()
        while prefetcher and not prefetcher.wait_until_full(0):
            await asyncio.to_thread(prefetcher.wait_until_full, _PATIENCE)

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
