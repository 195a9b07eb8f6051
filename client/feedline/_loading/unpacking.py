"""Opens a batch's payload, trusting nothing that it claims."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._batch import Batch
from feedline._errors import FeedlineError
from feedline._loading.feed import Terms
from feedline._wire.payload import finish_field, read_payload
from feedline._wire.tensors import Array


def read_batch(payload: NDArray[np.uint8], terms: Terms) -> tuple[Batch, dict[str, Any]]:
    def check(shape: Sequence[int], dtype: Any) -> None:
        # A small payload can ask for any amount of padding, or any number of empty rows.
        size = math.prod(max(1, int(length)) for length in shape) * np.dtype(dtype).itemsize
        if size > terms.max_frame_bytes:
            raise FeedlineError(
                f"a field would take {size:,} bytes once finished, above the client's limit of "
                f"{terms.max_frame_bytes:,}; lower the batch size, or raise the loader's "
                "max_frame_bytes"
            )

    def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
        check(shape, dtype)
        return terms.allocate(shape, dtype)

    try:
        if terms.device:
            return terms.device.read(payload, check)
        return read_payload(payload, partial(finish_field, allocate=allocate))
    except FeedlineError:
        raise
    except Exception as error:
        if terms.device and isinstance(error, RuntimeError):
            raise  # The device's own trouble, such as running out of memory.
        raise FeedlineError(f"the server sent a batch that cannot be read: {error!r}") from error
