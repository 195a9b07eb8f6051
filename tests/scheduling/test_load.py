"""Many streams on one server: fairness, the byte budget, and what abandoned ones leave."""

import contextlib
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil
import pytest

from feedline import Client, UnavailableError
from feedline._wire.frames import Kind
from support.data import write_numbered
from support.proxies import FaultyProxy
from support.servers import Server, wait_until
from support.streams import MEGABYTES, answer_on, bulky, frames_in

pytestmark = [pytest.mark.full, pytest.mark.alone]

PROBES = """
import asyncio, signal, sys, time
def hook(event, args):
    if event == "open" and "/slow/" in str(args[0]):
        print("read", args[0], file=sys.stderr, flush=True)
        time.sleep(0.02)
sys.addaudithook(hook)
def count_tasks(*_):
    print("tasks:", len(asyncio.all_tasks()), file=sys.stderr, flush=True)
signal.signal(signal.SIGUSR1, count_tasks)
"""


@pytest.fixture(scope="module")
def probed(roots, tmp_path_factory):
    with Server(roots=roots, prelude=PROBES) as server:
        folder = tmp_path_factory.mktemp("load")
        server.client.put("bulky", bulky(folder / "bulky"))
        server.client.put("slow", write_numbered(folder / "slow", 250))
        yield server


def tasks_of(server):
    before = server.log.count("tasks:")
    server.process.send_signal(signal.SIGUSR1)
    return int(wait_until(lambda: re.findall(r"tasks: (\d+)\n", server.log)[before:])[0])


def reads_settle(server):
    """The number of samples read, once no more are."""
    while (reads := server.log.count("read /")) != (time.sleep(0.5) or server.log.count("read /")):
        pass
    return reads


def test_200_streams_of_several_pipelines_take_turns(probed, tmp_path):
    for number in range(4):
        probed.client.put(f"p{number}", write_numbered(tmp_path / str(number), 10 + number))
    everyone = threading.Barrier(200)
    loaders = [probed.client.loader(f"p{number % 4}", prefetch=1) for number in range(200)]

    def run(loader):
        batches = iter(loader)
        first = next(batches)
        everyone.wait(60)
        return [batch["image"].max() for batch in (first, *batches)]

    with ThreadPoolExecutor(200) as trainers:
        for number, values in enumerate(trainers.map(run, loaders)):
            assert values == list(range(10 + number % 4))


def test_a_small_stream_does_not_wait_behind_a_large_batch(probed):
    before = reads_settle(probed)
    with probed.open("/v1/pipelines/slow/stream?batch_size=240"):
        wait_until(lambda: probed.log.count("read /") > before + 4)
        assert next(iter(probed.client.loader("slow", rank=249, world_size=250))).ids == [249]
    order = re.findall(r"read \S+/(\d+).png", probed.log)[before:]
    assert order.index("249") < 200


@pytest.mark.parametrize("route", ["stream", "batches/0"])
def test_work_stops_when_its_caller_leaves(probed, route):
    before = reads_settle(probed)
    with probed.open(f"/v1/pipelines/slow/{route}?batch_size=250"):
        wait_until(lambda: probed.log.count("read /") > before + 4)
    assert reads_settle(probed) - before < 200
    assert probed.buffered_bytes == 0


def test_hundreds_of_abandoned_streams_leave_nothing(probed):
    process = psutil.Process(probed.process.pid)
    list(islice(probed.client.loader("bulky"), 3))
    wait_until(lambda: not probed.buffered_bytes and len(process.net_connections()) == 1)
    tasks, descriptors, memory = tasks_of(probed), process.num_fds(), process.memory_info().rss
    with contextlib.ExitStack() as streams:
        for seed, name in enumerate(["bulky", "slow"] * 150):
            streams.enter_context(probed.open(f"/v1/pipelines/{name}/stream?seed={seed}"))
        wait_until(lambda: process.memory_info().rss > memory + (300 << 20), seconds=120)
        assert tasks_of(probed) > tasks + 600
    wait_until(lambda: tasks_of(probed) <= tasks and process.num_fds() <= descriptors)
    wait_until(lambda: process.memory_info().rss < memory + (40 << 20))
    assert probed.buffered_bytes == 0
    assert "Traceback" not in probed.log


def test_a_stalled_reader_is_hung_up_on_and_a_loader_takes_that_in_its_stride(tmp_path):
    with Server("--stall-timeout=0.5", roots=[tmp_path]) as server:
        server.client.put("p", bulky(tmp_path, 30))
        batches = iter(server.client.loader("p"))
        first = next(batches)
        paths = ("stream", "batches/0?batch_size=10")
        with contextlib.ExitStack() as stalled:
            for path in paths:
                answer_on(stalled.enter_context(server.open(f"/v1/pipelines/p/{path}")))
            wait_until(lambda: server.log.count("stopped reading") == 3)
            process = psutil.Process(server.process.pid)
            wait_until(lambda: not server.buffered_bytes and len(process.net_connections()) == 1)
        assert [batch["image"].max() for batch in (first, *batches)] == list(range(30))


class TestAByteBudget:
    BUDGET = 17 * MEGABYTES

    @pytest.fixture(scope="class")
    @staticmethod
    def tight(roots, tmp_path_factory):
        flags = [f"--max-buffer-bytes={TestAByteBudget.BUDGET}", "--stall-timeout=1000"]
        with Server(*flags, roots=roots) as server:
            server.client.put("p", bulky(tmp_path_factory.mktemp("bulky"), 24).batch(4))
            yield server

    def test_holds_while_more_loaders_than_fit_all_finish(self, tight):
        process, held, memory = psutil.Process(tight.process.pid), [], []
        at_rest = process.memory_info().rss

        def run(seed):  # Streams with one seed would share their batches.
            loader = tight.client.loader("p", seed=seed)
            return [int(image.max()) for batch in loader for image in batch["image"]]

        with ThreadPoolExecutor(16) as trainers:
            runs = [trainers.submit(run, number) for number in range(16)]
            while not all(each.done() for each in runs):
                held.append(tight.buffered_bytes)
                memory.append(process.memory_info().rss - at_rest)
                time.sleep(0.01)
        assert [each.result() for each in runs] == [list(range(24))] * 16
        assert self.BUDGET / 2 < max(held) <= self.BUDGET
        assert max(memory) < 2.5 * self.BUDGET  # The loaders ask for 11 times as much.

    def test_turns_newcomers_away_until_stalled_readers_are_dropped(self, tight):
        paths = (f"/v1/pipelines/p/stream?seed={seed}" for seed in range(1, 1000))
        with contextlib.ExitStack() as stalled:

            def refusal():
                answer = answer_on(stalled.enter_context(tight.open(next(paths))))
                return answer.status != 200 and answer

            answer = wait_until(refusal)
            assert (answer.status, answer.headers["retry-after"]) == (503, "1")
            assert b"--max-buffer-bytes" in answer.read()
            assert len(list(tight.client.loader("p"))) == 6

    def test_lets_a_batch_that_fills_it_through_alone(self, tight):
        with tight.open("/v1/pipelines/p/stream?batch_size=16") as connection:
            kinds = [frame.kind for frame in frames_in(answer_on(connection))]
        assert [kind for kind in kinds if kind != Kind.HEARTBEAT] == [1, 1, Kind.END]


def test_a_loader_waits_as_long_as_it_is_told_to(tmp_path):
    with Server("--max-buffer-bytes=70MiB", roots=[tmp_path]) as server:
        server.client.put("p", bulky(tmp_path, 20).batch(20))
        with FaultyProxy(server.port) as proxy, server.open("/v1/pipelines/p/stream") as hog:
            loader = Client(proxy.url).loader("p", reconnect_timeout=1)
            answer = answer_on(hog)
            answer.read(1 << 20)
            with ThreadPoolExecutor() as trainer:
                run = trainer.submit(list, loader)
                while not run.done():  # Slowly, but without a stall.
                    answer.read(1 << 20)
                    time.sleep(0.1)
            with pytest.raises(UnavailableError, match=r"at capacity.*gave up after 1 s"):
                run.result()
            assert proxy.connections == 3  # The description, and two tries a second apart.
