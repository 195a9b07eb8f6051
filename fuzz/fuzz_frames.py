"""Whatever a server sends, checksums and all, the client gives a batch or one of its own errors."""

import contextlib
import resource
import struct

import atheris
import numpy as np
import xxhash
from driver import fuzz

with atheris.instrument_imports(include=["feedline"]):
    from feedline import FeedlineError
    from feedline._loading.feed import Terms
    from feedline._loading.unpacking import read_batch
    from feedline._wire.frames import FrameReader, Kind, frame_header
    from feedline._wire.payload import Column, write_payload
    from feedline._wire.tensors import Tensor

LIMIT = 1 << 20
TERMS = Terms("", np.empty, skip_crashes=False, max_frame_bytes=LIMIT)


def frames_in(stream: bytes, piece: int) -> list[bytes]:
    reader, payloads = FrameReader(max_bytes=LIMIT), []
    with contextlib.suppress(FeedlineError):
        while stream:
            count = min(piece, len(stream), len(reader.space()))
            assert count, "the reader has no room, so a client would wait for ever"
            reader.space()[:count], stream = stream[:count], stream[count:]
            if frame := reader.advance(count):
                payloads.append(frame.payload.tobytes())
    return payloads


def check(data: bytes) -> None:
    # No fuzzer would guess a checksum, so the input is also tried under true ones.
    sealed = data[:24] + struct.pack("<Q", xxhash.xxh3_64_intdigest(data[:24])) + data[24:]
    assert frames_in(sealed, 7) == frames_in(sealed, LIMIT)
    assert frames_in(frame_header(Kind.BATCH, [data]) + data + data, 97)[0] == data
    with contextlib.suppress(FeedlineError), np.errstate(all="ignore"):
        read_batch(np.frombuffer(bytearray(data), np.uint8), TERMS)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20, "took more than 1 GiB"


def seeds() -> list[bytes]:
    values, shapes = np.arange(12, dtype=np.uint8), np.array([[1, 3], [3, 3]])
    normalize = {"op": "normalize", "mean": [1, 2, 3], "std": [4, 5, 6], "axis": -1}
    pad = {"op": "pad", "shape": [3, 3], "fill": 0}
    columns = [
        Column("dense", Tensor.of(values.reshape(2, 2, 3)), finish=[normalize]),
        Column("ragged", Tensor.of(values), shapes, finish=[{"op": "rescale"}, pad]),
        Column("text", Tensor.of(values), np.array([[1], [2]]), np.array([3, 4, 5])),
    ]
    facts = {"epoch": 0, "step": 0, "skipped": [{"id": 1, "name": "", "op": "", "reason": ""}]}
    ids, valid = np.arange(2), np.ones(2, bool)
    payloads = [b"".join(write_payload({"x": column}, ids, valid, facts)) for column in columns]
    return [*payloads, frame_header(Kind.BATCH, [b"abc"])[:24] + b"abc"]


fuzz(check, seeds())
