"""Memory for batches. Fresh pages cost more than filling them, so buffers are used again."""

import contextlib
import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline._wire.tensors import Array

Allocate = Callable[[tuple[int, ...], Any], Array]
"""Works as `numpy.empty` does."""

_WORTH_KEEPING_BYTES = 1 << 20
_SPARE_BUFFERS = 6


class Recycler:
    """A buffer comes back only when the last view of it has gone, a tensor's included."""

    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=_SPARE_BUFFERS)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if size < _WORTH_KEEPING_BYTES:
            return np.empty(shape, dtype)
        buffer = self._take(size)
        # Through a memoryview, so that later views keep `lease` alive and not `buffer` itself.
        lease = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(lease, _give_back, weakref.ref(self._spare), buffer).atexit = False
        return lease.reshape(shape)

    def clear(self) -> None:
        self._spare = deque(maxlen=0)

    def _take(self, size: int) -> Array:
        with contextlib.suppress(IndexError):  # Another thread took the last one.
            for _ in range(len(self._spare)):
                buffer = self._spare.popleft()
                if size <= len(buffer) <= 2 * size:
                    return buffer
                self._spare.append(buffer)
        return np.empty(size + size // 8, np.uint8)  # Room for a somewhat larger batch next time.


def _give_back(spare: weakref.ref[deque[Array]], buffer: Array) -> None:
    if (queue := spare()) is not None:
        queue.append(buffer)
