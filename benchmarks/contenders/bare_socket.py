"""The least that a trainer can do: read a finished batch from a socket into one buffer."""

import multiprocessing
import socket
from functools import partial
from itertools import cycle, islice

import numpy as np

from contenders import reference
from contenders.recipe import Batches, Recipe, Setups


def send(address: tuple[str, int], ready: list[np.ndarray]) -> None:
    with socket.create_connection(address) as connection:
        for batch in cycle(ready):
            connection.sendall(batch)


def batches(recipe: Recipe) -> Batches:
    ready = list(islice(reference.batches(recipe), 4))
    batch = np.empty_like(ready[0])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = multiprocessing.Process(target=send, args=(listener.getsockname(), ready))
        sender.start()
        with listener.accept()[0] as connection:
            try:
                while True:
                    rest = memoryview(batch).cast("B")
                    while rest and (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
                        rest = rest[count:]
                    if rest:
                        raise ConnectionError("the sender has gone")
                    yield batch
            finally:
                sender.kill()
                sender.join()


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe)}
