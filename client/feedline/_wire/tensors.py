"""The safetensors container. The library copies every tensor both ways; this copies none."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CODES = {
    np.dtype(name): code
    for name, code in {
        "bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
        "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
        "float16": "F16", "float32": "F32", "float64": "F64",
    }.items()
}  # fmt: skip
_DTYPES = {code: dtype for dtype, code in CODES.items()}
_ALIGNMENT = 64


@dataclass(frozen=True)
class Tensor:
    """An array whose values lie in several pieces, back to back."""

    shape: tuple[int, ...]
    pieces: Sequence[Array]

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, [array])

    @classmethod
    def flat(cls, pieces: Sequence[Array]) -> Self:
        return cls((sum(piece.size for piece in pieces),), pieces)


def write_tensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> list[memoryview]:
    """The pieces of a safetensors file."""
    header: dict[str, Any] = {"__metadata__": metadata}
    pieces: list[memoryview] = []
    end = 0
    # The format allows no gaps, so the widest types go first to keep each one aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].pieces[0].itemsize):
        dtype = tensor.pieces[0].dtype
        start, end = end, end + math.prod(tensor.shape) * dtype.itemsize
        header[name] = {"dtype": CODES[dtype], "shape": tensor.shape, "data_offsets": [start, end]}
        pieces += (piece.ravel().view(np.uint8).data for piece in tensor.pieces if piece.size)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    return [memoryview(len(text).to_bytes(8, "little") + text), *pieces]


def read_tensors(file: NDArray[np.uint8]) -> tuple[dict[str, Array], dict[str, str]]:
    """Views of the file's own memory, and its metadata."""
    body = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:body].tobytes())
    metadata = header.pop("__metadata__")
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        values = file[body + start : body + end].view(_DTYPES[entry["dtype"]])
        arrays[name] = values.reshape(entry["shape"])
    return arrays, metadata
