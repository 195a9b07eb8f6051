"""A batch of tensors."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from feedline._batch import Batch
from feedline._wire.nested import map_leaves


class TorchBatch(Batch):
    """A `Batch` whose arrays, `ids` and `valid` are tensors. Text and `shapes` are as they were."""

    ids: torch.Tensor
    valid: torch.Tensor

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same batch on a device. Frameworks call this, and so keep `ids` and `valid`."""
        target = torch.device(device)
        return self._of(self, lambda tensor: tensor.to(target, non_blocking=non_blocking))

    @classmethod
    def _of(cls, batch: Batch, convert: Callable[[Any], torch.Tensor]) -> Self:
        def converted(value: Any) -> Any:
            return convert(value) if isinstance(value, np.ndarray | torch.Tensor) else value

        result = cls(map_leaves(converted, dict(batch)))
        vars(result).update({name: converted(value) for name, value in vars(batch).items()})
        return result
