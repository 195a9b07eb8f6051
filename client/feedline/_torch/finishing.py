"""The finishing steps in torch. Each rounds where its NumPy twin does, and gives the same bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedline._loading.feed import CheckSize
from feedline._wire.finishing import (
    KNOWN_STEPS,
    FinishingStep,
    arguments_of,
    check_normalize,
    finish_column,
)
from feedline._wire.masks import PackedMasks
from feedline._wire.nested import map_leaves
from feedline._wire.payload import Received
from feedline._wire.tensors import CODES, Array

_NUMPY_TYPES = {getattr(torch, dtype.name): dtype for dtype in CODES}
_WORTH_A_LAUNCH_BYTES = 1 << 14


@dataclass(frozen=True)
class Finisher:
    """Each step is the method of its name. It takes a stack or a list, and may write into it."""

    device: torch.device
    check: CheckSize

    def finish_field(self, field: Received, steps: Sequence[FinishingStep]) -> Any:
        if field.encoding == "list":
            return map_leaves(
                lambda a: self.upload(a) if isinstance(a, np.ndarray) else a, field.samples()
            )
        if field.lengths is not None:  # Text stays here, and masks are sent as they are expanded.
            column = field.samples()
        elif _only_pads_small_samples(field, steps):
            return self.upload(finish_column(field.samples(), steps, self._empty_on_host))
        else:
            column = field._replace(values=self.upload(field.values)).samples()
        for step in steps:
            column = _STEPS[step["op"]](self, column, **arguments_of(step))
        return column

    def upload(self, array: Array) -> Tensor:
        """Only pinned memory is read after this returns: the driver stages any other at once."""
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _constant(self, values: Any, dtype: torch.dtype) -> Tensor:
        return self.upload(np.array(values, _NUMPY_TYPES[dtype]))

    def _empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.check(shape, _NUMPY_TYPES[dtype])
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _empty_on_host(self, shape: tuple[int, ...], dtype: Any) -> Array:
        self.check(shape, dtype)
        return np.empty(shape, dtype)

    def _normalize(
        self, column: Any, *, mean: Sequence[float], std: Sequence[float], axis: int
    ) -> Any:
        # Tensors even for one value: by a plain number, CUDA multiplies with its reciprocal.
        shift, scale = (
            self._constant(each, torch.float32).reshape(
                () if len(each) == 1 else (-1, *[1] * (-axis - 1))
            )
            for each in (mean, std)
        )

        def normalize(values: Tensor) -> Tensor:
            channels = values.shape[axis] if max(len(mean), len(std)) > 1 else None
            check_normalize(mean, std, _NUMPY_TYPES[values.dtype], channels)
            values = values.to(torch.float32)
            return (values.sub_(shift) if any(mean) else values).div_(scale)

        return list(map(normalize, column)) if isinstance(column, list) else normalize(column)

    def _rescale(self, column: Any) -> Any:
        if column[0].dtype != torch.uint8:
            return column
        return self._normalize(column, mean=[0], std=[255], axis=-1)

    def _cast(self, column: Any, *, dtype: str) -> Any:
        kind = getattr(torch, np.dtype(dtype).name)
        return [each.to(kind) for each in column] if isinstance(column, list) else column.to(kind)

    def _pad(self, column: Any, *, shape: Sequence[int], fill: float) -> Tensor:
        out = self._empty((len(column), *shape), column[0].dtype)
        out.copy_(self._constant(fill, out.dtype))
        for row, sample in enumerate(column):
            out[(row, *map(slice, sample.shape))] = sample
        return out

    def _expand_masks(self, column: list[PackedMasks]) -> list[Tensor]:
        shifts = self._constant(range(7, -1, -1), torch.uint8)
        expanded = []
        for sample in column:
            expanded.append(masks := self._empty(sample.shape, torch.uint8).zero_())
            bits = (self.upload(sample.data)[:, None] >> shifts) & 1
            for mask, (span, top, left, height, width) in zip(masks, sample.patches(), strict=True):
                patch = bits[span].flatten()[: height * width].view(height, width)
                mask[top : top + height, left : left + width] = patch
        return expanded

    def _erase(
        self, column: Any, *, drawn: Sequence[Sequence[int]], fill: Sequence[float], axis: int
    ) -> Any:
        colour = self._constant(fill, column[0].dtype)
        for row, window in enumerate(drawn):
            if window[2]:
                _window_of(column[row], window, axis).copy_(colour)
        return column

    def _one_hot(self, labels: Tensor, *, classes: int) -> Tensor:
        rows = self._empty((len(labels), classes), torch.float32)
        return rows.copy_(labels.long()[:, None] == torch.arange(classes, device=self.device))

    def _mixup(self, column: Tensor, *, partners: Sequence[int], weight: float) -> Tensor:
        own, other = np.array([weight, 1 - weight], _NUMPY_TYPES[column.dtype]).tolist()
        mixed = self._rows(column, partners).mul_(other)
        alone = {row: column[row].clone() for row, mate in enumerate(partners) if mate == row}
        mixed.add_(column.mul_(own))  # Not `lerp` or `alpha=`, which round once less.
        for row, sample in alone.items():
            mixed[row] = sample
        return mixed

    def _cutmix(
        self, column: Tensor, *, partners: Sequence[int], window: Sequence[int], axis: int
    ) -> Tensor:
        patches = _window_of(column, window, axis)
        patches.copy_(self._rows(patches, partners))
        return column

    def _rows(self, column: Tensor, rows: Sequence[int]) -> Tensor:
        # Checked on the host, since a bad index on a GPU ruins the whole process's context.
        return column.index_select(0, self.upload(np.arange(len(column))[list(rows)]))


_STEPS = {name: getattr(Finisher, f"_{name}") for name in KNOWN_STEPS}


def _only_pads_small_samples(field: Received, steps: Sequence[FinishingStep]) -> bool:
    """Such as tokens or boxes, which cost less to copy on the host than to launch a copy for."""
    return (
        [step["op"] for step in steps] == ["pad"]
        and field.shapes is not None
        and field.values.nbytes < _WORTH_A_LAUNCH_BYTES * len(field.shapes)
    )


def _window_of(images: Tensor, window: Sequence[int], axis: int) -> Tensor:
    top, left, height, width = window
    return images.movedim(axis, -1)[..., top : top + height, left : left + width, :]
