"""Samples packed field by field into flat buffers, the form in which they leave a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from feedline._wire.masks import pack_masks
from feedline._wire.payload import Encoding
from feedline._wire.tensors import Array
from feedline_service.workers.outbox import outbox


@dataclass(frozen=True)
class PackedValues:
    """One field of consecutive samples that agree in dtype and number of axes."""

    encoding: Encoding
    values: Array
    shapes: Array
    lengths: Array | None = None
    """The bytes of each string, or of each sample's masks."""

    @classmethod
    def of(cls, samples: Sequence[Any]) -> Self:
        if isinstance(samples[0], np.ndarray):
            return cls._of_arrays(samples)
        if isinstance(samples[0], str | bytes | list):
            return cls._of_strings(samples)
        blobs = [pack_masks(masks.patches) for masks in samples]
        return cls._of_blobs("masks", blobs, [masks.shape for masks in samples])

    @property
    def form(self) -> str:
        """What the samples of one batch must share."""
        kind = self.values.dtype if self.lengths is None else "strings"
        return f"{kind} with {self.shapes.shape[1]} axes"

    @classmethod
    def _of_arrays(cls, samples: Sequence[Array]) -> Self:
        values = outbox.empty(sum(sample.size for sample in samples), samples[0].dtype)
        start = 0
        for sample in samples:
            # The one copy, which also carries out any transposition or crop that is still a view.
            _copy(sample, values[start : start + sample.size].reshape(sample.shape))
            start += sample.size
        return cls("ragged", values, np.array([sample.shape for sample in samples], np.int64))

    @classmethod
    def _of_strings(cls, samples: Sequence[Any]) -> Self:
        listed = isinstance(samples[0], list)
        strings = [string for sample in samples for string in sample] if listed else samples
        return cls._of_blobs(
            "bytes" if strings and isinstance(strings[0], bytes) else "text",
            [string.encode() if isinstance(string, str) else string for string in strings],
            [[len(sample)] if listed else [] for sample in samples],
        )

    @classmethod
    def _of_blobs(cls, encoding: Encoding, blobs: Sequence[bytes], shapes: Sequence[Any]) -> Self:
        lengths = np.array([len(blob) for blob in blobs], np.int64)
        return cls(
            encoding, np.frombuffer(b"".join(blobs), np.uint8), np.array(shapes, np.int64), lengths
        )

    @property
    def is_blank(self) -> bool:
        """Only empty lists, which do not show what they would have held."""
        return self.lengths is not None and not self.lengths.size

    def like(self, other: "PackedValues") -> "PackedValues":
        if other.lengths is not None or not other.shapes.shape[1]:
            return self
        return PackedValues(
            other.encoding,
            other.values[:0],
            np.zeros((len(self.shapes), other.shapes.shape[1]), np.int64),
        )

    def first(self) -> "PackedValues":
        count = 1 if self.encoding == "masks" else int(self.shapes[0].prod())
        if self.lengths is None:
            return PackedValues(self.encoding, self.values[:count], self.shapes[:1])
        lengths = self.lengths[:count]
        return PackedValues(self.encoding, self.values[: lengths.sum()], self.shapes[:1], lengths)


def _copy(sample: Array, target: Array) -> None:
    is_interleaved = sample.shape[:-2] == (3,) and sample.strides[::2] == (1, 3)
    if is_interleaved and sample.dtype == np.uint8 and sample.size:
        cv2.split(sample.transpose(1, 2, 0), list(target))  # Several times NumPy's speed.
    else:
        target[...] = sample
