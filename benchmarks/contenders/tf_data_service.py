"""The tf.data service: a dispatcher and a worker in another process, read over gRPC."""

import subprocess
import sys
from functools import cache, partial

import tensorflow as tf

from contenders.recipe import Batches, Recipe, Setups
from contenders.tf_data import arrays, dataset, normalised
from harness import CORES

service = tf.data.experimental.service
PATIENCE_MS = 3_600_000  # The clock runs on while a contender is suspended between its turns.


@cache
def running_service() -> tuple[subprocess.Popen, str]:
    command = [sys.executable, "-m", __name__]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return process, process.stdout.readline().strip()


def batches(recipe: Recipe, as_uint8: bool) -> Batches:
    finish = partial(tf.cast, dtype=tf.uint8) if as_uint8 else normalised
    rows = dataset(recipe, 2 * CORES, finish).apply(
        service.distribute(service.ShardingPolicy.OFF, running_service()[1], compression=None)
    )
    if as_uint8:
        rows = rows.map(lambda images: normalised(tf.cast(images, tf.float32)))
    return arrays(rows.prefetch(2))


def setups(recipe: Recipe) -> Setups:
    return {
        "sends uint8": partial(batches, recipe, as_uint8=True),
        "sends float32": partial(batches, recipe, as_uint8=False),
    }


if __name__ == "__main__":
    # These listen on every interface and have no setting for it: see contest/isolation.py.
    dispatcher = service.DispatchServer(service.DispatcherConfig(worker_timeout_ms=PATIENCE_MS))
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
    print(dispatcher.target, flush=True)
    sys.stdin.read()
