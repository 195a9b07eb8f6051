"""Messages between the server and its own worker processes, over a private socket pair.

Large arrays are not pickled: their memory is written to the socket as it is, and read straight
into the buffer that later goes to the network. Nothing lives in /dev/shm, so nothing can fill it
or be left behind.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Generator
from typing import Any

import cloudpickle
import numpy as np

_PREFIX = struct.Struct("<QQ")  # bytes of pickle, number of raw buffers
_RAW_FROM_BYTES = 4096


def _encode(message: object, dumps: Any) -> list[bytes | memoryview]:
    raw: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= _RAW_FROM_BYTES:
            raw.append(buffer.raw())
        return not large

    body = dumps(message, protocol=5, buffer_callback=keep_in_pickle)
    sizes = struct.pack(f"<{len(raw)}Q", *map(len, raw))
    return [_PREFIX.pack(len(body), len(raw)) + sizes + body, *raw]


def _decode() -> Generator[memoryview, int, Any]:
    """Yields the space to read into, and is told how many bytes came."""
    body_size, count = _PREFIX.unpack((yield from _fill(_PREFIX.size)))
    head = yield from _fill(8 * count + body_size)
    raw = []
    for size in struct.unpack_from(f"<{count}Q", head):
        raw.append((yield from _fill(size)))
    return pickle.loads(head[8 * count :], buffers=raw)


def _fill(size: int) -> Generator[memoryview, int, memoryview]:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        if not (count := (yield rest)):
            raise EOFError
        rest = rest[count:]
    return whole


def send(connection: socket.socket, message: object) -> None:
    for piece in _encode(message, pickle.dumps):
        connection.sendall(piece)


def receive(connection: socket.socket) -> Any:
    decoder = _decode()
    space = next(decoder)
    try:
        while True:
            space = decoder.send(connection.recv_into(space))
    except StopIteration as done:
        return done.value


async def send_async(connection: socket.socket, message: object) -> None:
    # cloudpickle, since `feedline.local` hands its workers functions that cannot be imported.
    for piece in _encode(message, cloudpickle.dumps):
        await asyncio.get_running_loop().sock_sendall(connection, piece)


async def receive_async(connection: socket.socket) -> Any:
    loop, decoder = asyncio.get_running_loop(), _decode()
    space = next(decoder)
    try:
        while True:
            space = decoder.send(await loop.sock_recv_into(connection, space))
    except StopIteration as done:
        return done.value
