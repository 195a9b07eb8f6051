"""Injects seeded random faults into a run of several ranks, and compares every byte.

The seed fixes which faults come, and in what order. Where each lands depends on timing.
"""

import argparse
import contextlib
import json
import logging
import pickle
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import psutil
import xxhash

from feedline import Client

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.data import record, training, write_photos
from support.proxies import Fault, FaultyProxy
from support.servers import Server, is_gone, wait_until

RANKS, STEP_SECONDS, PATIENCE = 4, 0.02, 120


class Rank:
    """A trainer that keeps a digest of every batch."""

    def __init__(self, url: str, rank: int) -> None:
        self._client, self._rank = Client(url), rank
        self.digests: list[int] = []
        self.restart, self.pause, self.stop = (threading.Event() for _ in range(3))

    def run(self, steps: int | None = None) -> list[int]:
        state = None
        while not self.stop.is_set() and len(self.digests) != steps:
            with self._client.loader("p", rank=self._rank, world_size=RANKS) as loader:
                if state:
                    loader.load_state_dict(json.loads(state))
                self.restart.clear()
                for batch in islice(loader.forever(), steps):
                    self.digests.append(xxhash.xxh3_64_intdigest(pickle.dumps(record([batch]))))
                    time.sleep(0 if steps else STEP_SECONDS)
                    if self.pause.is_set():
                        time.sleep(1.5)
                        self.pause.clear()
                    if self.restart.is_set() or self.stop.is_set():
                        break
                state = json.dumps(loader.state_dict())
        return self.digests


class Faults:
    """Each method injects one fault, and returns once it has happened."""

    def __init__(self, server: Server, proxy: FaultyProxy, ranks: list[Rank], seed: int) -> None:
        self._server, self._proxy, self._ranks = server, proxy, ranks
        self._rng = random.Random(seed)

    def plan(self, count: int) -> list[Callable[[], None]]:
        """Every kind comes once before any comes again, and restarts are the rarest."""
        quick = [self.cut, self.flip, self.flip_request, self.kill_worker, self.restart_rank]
        slow = [self.pause_rank, self.freeze_server, self.kill_server, self.stop_server]
        rest = self._rng.choices(quick * 4 + slow, k=count)
        return (self._rng.sample(quick + slow, len(quick + slow)) + rest)[:count]

    def _on_the_wire(self, kind: str, within: int, upstream: bool = False) -> None:
        at, mask = int(within ** self._rng.random()), 1 << self._rng.randrange(8)
        fault = Fault(kind, at, mask, upstream)
        self._proxy.faults.append(fault)  # It comes when the next epoch's stream opens.
        wait_until(lambda: fault.happened, PATIENCE)

    def cut(self) -> None:
        self._on_the_wire(self._rng.choice(["cut", "reset"]), 20_000)

    def flip(self) -> None:
        self._on_the_wire("flip", 20_000)

    def flip_request(self) -> None:
        self._on_the_wire("flip", 200, upstream=True)

    def kill_worker(self) -> None:
        workers, choice = wait_until(lambda: self._server.workers), self._rng.random()
        with contextlib.suppress(psutil.NoSuchProcess):
            workers[int(choice * len(workers))].kill()

    def restart_rank(self) -> None:
        (rank := self._rng.choice(self._ranks)).restart.set()
        wait_until(lambda: not rank.restart.is_set(), PATIENCE)

    def pause_rank(self) -> None:
        self._rng.choice(self._ranks).pause.set()

    def freeze_server(self) -> None:
        self._server.process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.random())
        self._server.process.send_signal(signal.SIGCONT)

    def kill_server(self) -> None:
        workers = self._server.workers
        self._server.kill()
        wait_until(lambda: all(map(is_gone, workers)), seconds=5)
        self._server.start()

    def stop_server(self) -> None:
        assert self._server.stop() == 0
        self._server.start()


def disturbed_run(server: Server, count: int, seed: int) -> tuple[list[list[int]], Counter[str]]:
    with FaultyProxy(server.port) as proxy, ThreadPoolExecutor(RANKS) as trainers:
        ranks = [Rank(proxy.url, number) for number in range(RANKS)]
        runs = [trainers.submit(rank.run) for rank in ranks]

        def all_go_on() -> None:
            """Beyond what they had prefetched. A rank's error is raised here."""
            due = {rank: len(rank.digests) + 4 for rank in ranks}
            wait_until(
                lambda: (
                    any(run.done() and run.result() for run in runs)
                    or all(len(rank.digests) >= due[rank] for rank in ranks)
                ),
                PATIENCE,
            )

        plan = Faults(server, proxy, ranks, seed).plan(count)
        try:
            all_go_on()
            for inject in plan:
                inject()
                all_go_on()
        finally:
            for rank in ranks:
                rank.stop.set()
        return [run.result() for run in runs], Counter(inject.__name__ for inject in plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("feedline").setLevel(logging.ERROR)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--stall-timeout=1", roots=[folder]) as server,
    ):
        server.client.put("p", training(write_photos(Path(folder), 301), size=64))
        disturbed, faults = disturbed_run(server, arguments.faults, arguments.seed)
        for number, got in enumerate(disturbed):
            expected = Rank(server.url, number).run(len(got))
            if wrong := [step for step, digest in enumerate(got) if digest != expected[step]]:
                sys.exit(f"rank {number} got other bytes, first in its batch {wrong[0]}")
    print(", ".join(f"{name} {count}" for name, count in faults.most_common()))
    print(f"{faults.total()} faults; all {sum(map(len, disturbed)):,} batches are exact")


if __name__ == "__main__":
    main()
