"""The ImageNet training recipe on replicas, on Dask, and from object storage."""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from clusters import Cluster
from feedline import Client, Pipeline, ops, sources
from harness import CORES, compare, image_set, pin_cores, rate_of, server
from loaders import BATCH, MEAN, STD

RECIPE = (
    Pipeline(sources.ImageFolder("images"))
    .map(ops.Decode(), ops.RandomResizedCrop(224), ops.RandomHorizontalFlip())
    .map(ops.Normalize(MEAN, STD), ops.HwcToChw())
    .shuffle()
    .batch(BATCH)
)
Clients = Iterator[dict[str, Client]]


@contextlib.contextmanager
def replicas(root: Path) -> Clients:
    cores = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        urls = []
        for core in cores:
            os.sched_setaffinity(0, [core])
            urls.append(stack.enter_context(server(root, "--workers=1")))
        os.sched_setaffinity(0, cores)
        yield {"2 replicas": Client(urls), "1 replica": Client(urls[0])}


@contextlib.contextmanager
def dask(root: Path) -> Clients:
    with (
        Cluster() as cluster,
        server(root, f"--dask={cluster.address}") as url,
        server(root) as pool,
    ):
        for _ in range(CORES):
            cluster.add_worker()
        yield {"Dask": Client(url), "Local pool": Client(pool)}


@contextlib.contextmanager
def storage(root: Path) -> Clients:
    command = [sys.executable, Path(__file__).with_name("slow_s3.py"), root, "0.03"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as store:
        try:
            endpoint = store.stdout.readline().strip()
            os.environ.update(
                AWS_ENDPOINT_URL=endpoint,
                AWS_METADATA_ENDPOINT=endpoint,
                AWS_EC2_METADATA_DISABLED="true",
                AWS_ACCESS_KEY_ID="testing",
                AWS_SECRET_ACCESS_KEY="testing",
                AWS_ALLOW_HTTP="true",
                NO_PROXY="127.0.0.1",
            )
            with server("s3://bucket") as remote, server(root) as local:
                yield {"S3, 30 ms a request": Client(remote), "Local files": Client(local)}
        finally:
            store.kill()


def rate(client: Client) -> float:
    with client.loader("train") as loader:
        return rate_of(lambda: sum(len(batch["image"]) for batch in loader))


if __name__ == "__main__":
    setups = {setup.__name__: setup for setup in (replicas, dask, storage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", choices=setups)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pin_cores()
    with (
        image_set(arguments.data, 2048) as images,
        setups[arguments.setup](images.parent) as clients,
    ):
        for client in clients.values():
            client.put("train", RECIPE)
        compare(
            {name: lambda c=client: rate(c) for name, client in clients.items()}, arguments.rounds
        )
