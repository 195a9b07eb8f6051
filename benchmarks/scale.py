"""The time and memory that a large image folder costs, beside those of one a tenth its size."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import psutil

from feedline import Pipeline, ops, sources
from load import health_latencies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.data import encode, picture
from support.servers import Server, wait_until

FILES_A_CLASS, LINKS_A_FILE = 1300, 50_000


def write_folder(folder: Path, count: int, flat: bool) -> None:
    """Hard links with names like ImageNet's, so that it takes little disk."""
    for number in range(count):
        name = f"n{number // FILES_A_CLASS:08}"
        parent = folder if flat else folder / name
        if not number % FILES_A_CLASS:
            parent.mkdir(parents=True, exist_ok=True)
        if not number % LINKS_A_FILE:
            (original := folder / f".{number}").write_bytes(encode(picture(8, 8)))
        os.link(original, parent / f"{name}_{number}.JPEG")


def megabytes(server: Server) -> float:
    """Of the server and all its children, with shared pages counted once."""
    total = 0
    for process in (psutil.Process(server.process.pid), *server.workers):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def measure(count: int, workers: int, flat: bool) -> None:
    with tempfile.TemporaryDirectory() as root, Server(roots=[root], workers=workers) as server:
        write_folder(Path(root, "images"), count, flat)
        wait_until(lambda: not any(worker.cpu_percent(0.2) for worker in server.workers))
        empty = peak = megabytes(server)
        pipeline = Pipeline(sources.ImageFolder("images")).map(ops.Decode()).shuffle().batch(256)
        progress: list[int] = []
        started = time.perf_counter()
        with ThreadPoolExecutor() as threads:
            put = threads.submit(server.client.put, "p", pipeline, on_progress=progress.append)
            latency = threads.submit(health_latencies, server.port, lambda: not put.done())
            while not put.done():
                peak = max(peak, megabytes(server))
                time.sleep(0.1)
            indexing = time.perf_counter() - started
        assert put.result()["samples"] == count

        server.stop()
        started = time.perf_counter()
        server.start()
        batches = server.client.loader("p").forever()
        next(batches)
        restart = time.perf_counter() - started
        for _ in islice(batches, 200):  # Enough to touch every page of the index.
            pass
        print(
            f"| {count:,} | {workers} | {indexing:.1f} s | {len(set(progress))} "
            f"| {latency.result()} | {restart:.1f} s | {empty:.0f} MB "
            f"| +{peak - empty:.0f} MB | +{megabytes(server) - empty:.0f} MB |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_300_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--flat", action="store_true", help="one folder, and no classes")
    arguments = parser.parse_args()
    print(
        "| Files | Workers | Indexing | Progress reports | /healthz meanwhile "
        "| Restart to first batch | Empty server | While indexing | While streaming |\n"
        "|---|---|---|---|---|---|---|---|---|"
    )
    for count in (arguments.files // 10, arguments.files):
        measure(count, arguments.workers, arguments.flat)


if __name__ == "__main__":
    main()
