"""A loader's batches as tensors."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NoReturn, Self

import torch

from feedline._batch import Batch
from feedline._errors import UsageError
from feedline._loading.loader import Loader, Sampler
from feedline._loading.meter import LoaderStats
from feedline._loading.mixing import Consumed
from feedline._torch.batch import TorchBatch
from feedline._torch.device import TorchDevice, checked_device
from feedline._wire.verdict import Verdict


class _NoDatasetError(UsageError, AttributeError):
    """To `hasattr`, the attribute is simply missing."""


class TorchLoader:
    """Gives a loader's batches as tensors. The two share one position.

    With no `device`, the tensors share the arrays' memory. With one, pixels reach it as they came
    over the wire, and are normalised, cast, padded and mixed there, ahead of the trainer.
    """

    batch_sampler = Loader.batch_sampler

    def __init__(self, loader: Loader, device: torch.device | str | int | None = None) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(
                "TorchLoader takes what client.loader() or feedline.local() returns, "
                f"got {type(loader).__name__}"
            )
        self._loader = loader
        self._wanted = None if device is None else checked_device(device)

    @cached_property
    def _device(self) -> TorchDevice | None:
        """Made at first use, since a launcher may choose the current GPU after `__init__`."""
        return None if self._wanted is None else TorchDevice(self._wanted)

    def __iter__(self) -> Iterator[TorchBatch]:
        """One epoch."""
        return map(self._hand_over, self._loader._iterate(self._device, endless=False))

    def forever(self) -> Iterator[TorchBatch]:
        """Goes on from the current position through every epoch."""
        return map(self._hand_over, self._loader._iterate(self._device, endless=True))

    def prefill(self) -> None:
        """Waits until `prefetch` batches are ready, or all that the epoch has left."""
        self._loader._prefill(self._device)

    def _hand_over(self, batch: Batch) -> TorchBatch:
        if self._device is None:
            return TorchBatch._of(batch, torch.from_numpy)
        tensors = self._device.hand_over(batch)
        if self._loader._options["id_fields"]:
            tensors.update(ids=tensors.ids, valid=tensors.valid)
        return tensors

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: object) -> NoReturn:
        self._loader.__getitem__(index)

    @property
    def dataset(self) -> NoReturn:
        """There is none. Hugging Face's Trainer asks for it, to build a loader of its own."""
        raise _NoDatasetError(
            "a TorchLoader has no dataset to build another loader from; to resume a Hugging Face "
            "Trainer, give its class feedline.torch.TrainerMixin as its first base"
        )

    @property
    def epoch(self) -> int:
        return self._loader.epoch

    @property
    def sampler(self) -> Sampler:
        return self._loader.sampler

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def describe(self) -> Mapping[str, Any]:
        return self._loader.describe()

    def stats(self, *, reset: bool = False) -> LoaderStats:
        return self._loader.stats(reset=reset)

    def verdict(self) -> Verdict:
        return self._loader.verdict()

    def consumed(self) -> dict[str, Consumed]:
        return self._loader.consumed()

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(
        self,
        state: Mapping[str, Any],
        *,
        allow_transform_change: bool = False,
        allow_data_change: bool = False,
    ) -> None:
        self._loader.load_state_dict(
            state,
            allow_transform_change=allow_transform_change,
            allow_data_change=allow_data_change,
        )

    def close(self) -> None:
        self._loader.close()
        vars(self).pop("_device", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
