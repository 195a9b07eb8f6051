"""Many streams on one server: how evenly they are served, and how soon /healthz answers."""

import argparse
import asyncio
import contextlib
import http.client
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from feedline._wire.finishing import KNOWN_STEPS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.data import encode, picture, training, write
from support.servers import Server

PIPELINES, WARM_UP = 4, 3


def health_latencies(port: int, going_on: Callable[[], bool]) -> str:
    """Asks as a probe does, on a new connection each time."""
    seconds = []
    while going_on() or not seconds:
        started = time.perf_counter()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/healthz")
            assert connection.getresponse().status == 200
        seconds.append(time.perf_counter() - started)
        time.sleep(0.02)
    median, p99, worst = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.0f} ms, 99th percentile {p99:.0f} ms, worst {worst:.0f} ms"


def read_streams(port: int, paths: list[str], seconds: float) -> list[int]:
    """The bytes that each stream gets after the warm-up. To spare the CPU, none is parsed."""
    received = [0] * len(paths)

    async def read(number: int) -> None:
        while True:
            reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
            head = "HTTP/1.1\r\nHost: localhost\r\nConnection: close"
            writer.write(f"GET {paths[number]} {head}\r\n\r\n".encode())
            with contextlib.closing(writer):
                assert b" 200 " in (status := await reader.readline()), status
                while data := await reader.read(1 << 20):
                    received[number] += len(data)

    async def read_all() -> list[int]:
        async with asyncio.TaskGroup() as group:
            readers = [group.create_task(read(number)) for number in range(len(paths))]
            await asyncio.sleep(WARM_UP)
            received[:] = [0] * len(paths)
            await asyncio.sleep(seconds)
            for reader in readers:
                reader.cancel()
        return received

    return asyncio.run(read_all())


def measure(server: Server, streams: int, stalled: int, seconds: float) -> None:
    query = "finish=" + ",".join(KNOWN_STEPS)
    paths = [f"/v1/pipelines/p{n % PIPELINES}/stream?seed={n}&{query}" for n in range(streams)]
    process, peak = psutil.Process(server.process.pid), 0
    with (
        contextlib.ExitStack() as idle,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as readers,
    ):
        for _ in range(stalled):
            idle.enter_context(server.open(paths[0]))
        reading = readers.submit(read_streams, server.port, paths, seconds)

        def going_on() -> bool:
            nonlocal peak
            peak = max(peak, process.memory_info().rss)
            return not reading.done()

        latency = health_latencies(server.port, going_on)
    images = [size / (3 * 224 * 224) for size in reading.result()]
    fairness = statistics.fmean(images) ** 2 / statistics.fmean(count**2 for count in images)
    print(
        f"| {streams} | {stalled} | {sum(images) / seconds:,.0f} "
        f"| {min(images):,.0f} to {max(images):,.0f} | {fairness:.3f} | {latency} "
        f"| {peak / 1e6:,.0f} MB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(roots=[folder], workers=None) as server:
        files = [encode(picture(375, 500, seed), quality=90) for seed in range(20)]
        for number in range(2000):
            write(Path(folder, "images", f"{number}.jpg"), files[number % len(files)])
        for number in range(PIPELINES):
            server.client.put(f"p{number}", training("images", size=224, batch=16 + 4 * number))
        print("| Streams | Stalled | Images a second | Images a stream | Jain's index | /healthz "
              "| Server's memory |\n|---|---|---|---|---|---|---|")  # fmt: skip
        many = arguments.streams
        for streams, stalled in ((PIPELINES, 0), (many, 0), (many, many // 10)):
            measure(server, streams, stalled, arguments.seconds)


if __name__ == "__main__":
    main()
