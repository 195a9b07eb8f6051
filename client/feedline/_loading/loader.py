"""The sync and async loaders: thin shells over one position and one kind of pass."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn, Self

from feedline._batch import Batch
from feedline._errors import UsageError
from feedline._loading.base import BaseLoader
from feedline._loading.feed import Device
from feedline._loading.options import whole_number
from feedline._loading.passes import PATIENCE, AsyncPass, SyncPass


class Sampler:
    """Stands where training loops and Lightning look for a DistributedSampler."""

    def __init__(self, loader: BaseLoader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """As the loader's, except that naming a later epoch leaves a loaded state in force."""
        self._loader.set_epoch(self._loader._position.epoch_for(whole_number("epoch", epoch)))


class Loader(BaseLoader):
    """One rank's batches. Made by `Client.loader` and `feedline.local`."""

    batch_sampler = None  # Lightning reads this on whatever has a `sampler`.

    def __iter__(self) -> Iterator[Batch]:
        """One epoch."""
        return SyncPass(self, endless=False)

    def forever(self) -> Iterator[Batch]:
        """Goes on from the current position through every epoch."""
        return SyncPass(self, endless=True)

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
        return SyncPass(self, device, endless=endless)

    def _prefill(self, device: Device | None) -> None:
        if prefetcher := self._prefilling(device):
            prefetcher.wait_until_full(None)


class AsyncLoader(BaseLoader):
    """The `async for` form of `Loader`. Made by `Client.aloader`."""

    def __aiter__(self) -> AsyncIterator[Batch]:
        """One epoch."""
        return AsyncPass(self, endless=False)

    def forever(self) -> AsyncIterator[Batch]:
        """Goes on from the current position through every epoch."""
        return AsyncPass(self, endless=True)

    async def prefill(self) -> None:
        """Waits until `prefetch` batches are ready, or all that the epoch has left."""
        await asyncio.to_thread(lambda: self._pinned)
        prefetcher = self._prefilling()
        while prefetcher and not prefetcher.wait_until_full(0):
            await asyncio.to_thread(prefetcher.wait_until_full, PATIENCE)

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
