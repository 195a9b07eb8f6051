"""Takes each batch to a device and finishes it there, on the thread that received it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedline._batch import Batch
from feedline._errors import UsageError
from feedline._loading.feed import CheckSize
from feedline._torch.batch import TorchBatch
from feedline._torch.finishing import Finisher
from feedline._wire.buffers import Recycler
from feedline._wire.payload import read_payload
from feedline._wire.tensors import Array

_WORTH_PINNING_BYTES = 1 << 16


def checked_device(device: torch.device | str | int) -> torch.device:
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        raise UsageError(f'device should be like "cuda:0" or "cpu", got {device!r}') from None
    if found.type == "cuda" and (found.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"there is no device {found}: torch sees {count} CUDA device(s)")
    return found


class TorchDevice:
    def __init__(self, device: torch.device) -> None:
        self._stream = None
        if device.type == "cuda":
            # High priority, so that these few short kernels need not queue behind the model's.
            self._stream = torch.cuda.Stream(device, priority=-1)
            device = self._stream.device
        self._device, self._buffers = device, Recycler()

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self._stream is None or size < _WORTH_PINNING_BYTES:
            return self._buffers.empty(shape, dtype)
        with torch.cuda.device(self._device):  # Or a new thread would open a context on GPU 0.
            # torch keeps pinned blocks, and hands this one out again once its last view has gone.
            block = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        pinned: Array = block.numpy().view(dtype).reshape(shape)
        return pinned

    def read(self, payload: NDArray[np.uint8], check: CheckSize) -> tuple[Batch, dict[str, Any]]:
        finisher = Finisher(self._device, check)
        with self._aside():
            batch, about = read_payload(payload, finisher.finish_field)
            # The loader still needs `ids` and `valid` on the host, so `batch` keeps its own.
            vars(batch)["_ids_and_valid"] = tuple(map(finisher.upload, (batch.ids, batch.valid)))
        return batch, about

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """Work on the side stream. At the end it is all done, so its payload may be reused."""
        if self._stream is None:
            yield
            return
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                yield
            finally:
                done = torch.cuda.Event(blocking=True)  # Sleeps, where a stream's wait would spin.
                done.record()
                done.synchronize()

    def hand_over(self, batch: Batch) -> TorchBatch:
        tensors = TorchBatch(batch)
        vars(tensors).update(vars(batch))
        tensors.ids, tensors.valid = vars(tensors).pop("_ids_and_valid")
        if self._stream is not None:
            # Or the side stream could reuse memory that the trainer's queued kernels will read.
            stream = torch.cuda.current_stream(self._device)
            TorchBatch._of(tensors, lambda tensor: tensor.record_stream(stream))
        return tensors
