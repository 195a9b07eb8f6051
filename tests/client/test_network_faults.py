"""Whatever the wire does, the trainer gets an undisturbed run's bytes or a clear error."""

import contextlib
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from feedline import Client, UnavailableError
from feedline._remote import http_feed
from support.data import record, write_numbered
from support.proxies import Fault, FaultyProxy, nginx
from support.servers import Server, wait_until
from support.streams import bulky

OPTIONS = {"rank": 1, "world_size": 2, "seed": 4}
SLOW = """
import sys, time
def hook(event, args):
    if event == "open" and "slow/001" in str(args[0]):
        time.sleep(3)
    if event == "os.scandir" and str(args[0]).endswith("slow"):
        time.sleep(2.5)
sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def name(host, tmp_path_factory):
    return host(write_numbered(tmp_path_factory.mktemp("numbered"), 4).shuffle().batch(2))


@pytest.fixture
def proxy(server):
    with FaultyProxy(server.port) as running:
        yield running


def at_every_byte(proxy, run, kind, **details):
    """Yields what `run` gives with a fault at each byte in turn, up to the last that it needs."""
    bits = random.Random(0)
    for at in range(10_000):
        proxy.faults.append(fault := Fault(kind, at, 1 << bits.randrange(8), **details))
        yield run()
        if not fault.happened:
            assert at > 200
            return
    raise AssertionError("the exchange never ended")


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "upstream"), [("cut", False), ("flip", False), ("flip", True)], ids=str
)
def test_a_fault_at_any_byte_of_a_stream_changes_nothing(
    client, name, proxy, monkeypatch, kind, upstream
):
    monkeypatch.setattr(http_feed, "_SILENCE_TIMEOUT", 1)  # A damaged request may get no answer.
    expected = record(client.loader(name, **OPTIONS))
    loader = Client(proxy.url).loader(name, **OPTIONS)

    def run():
        loader.set_epoch(0)
        return record(loader)

    for batches in at_every_byte(proxy, run, kind, upstream=upstream):
        assert batches == expected


@pytest.mark.full
@pytest.mark.parametrize("kind", ["cut", "flip"])
def test_a_fault_at_any_byte_of_a_description_changes_nothing(client, name, proxy, kind):
    expected, through = client.describe(name), Client(proxy.url)
    for description in at_every_byte(proxy, lambda: through.describe(name), kind):
        assert description == expected


@pytest.mark.parametrize("kind", ["reset", "freeze"])
def test_a_connection_that_is_reset_or_goes_silent_is_replaced(
    client, name, proxy, monkeypatch, kind
):
    monkeypatch.setattr(http_feed, "_SILENCE_TIMEOUT", 1)
    loader = Client(proxy.url).loader(name)
    proxy.faults.append(fault := Fault(kind, 1000))
    assert record(loader) == record(client.loader(name))
    assert fault.happened


def test_a_wire_that_never_works_is_an_error_and_not_the_end_of_the_epoch(client, name, proxy):
    loader = Client(proxy.url).loader(name, reconnect_timeout=1)
    proxy.faults.extend(Fault("cut", 300) for _ in range(1000))
    batches = iter(loader)
    with pytest.raises(UnavailableError, match=r"was cut.*gave up after 1 s"):
        next(batches)
    assert proxy.connections < 12  # It backed off.
    proxy.faults.clear()
    assert record(batches) == record(client.loader(name))


@pytest.mark.full
def test_a_frozen_server_is_an_error(roots, tmp_path, monkeypatch):
    monkeypatch.setattr(http_feed, "_SILENCE_TIMEOUT", 1)
    with Server(roots=roots, workers=1) as server, contextlib.ExitStack() as undo:
        server.client.put("p", write_numbered(tmp_path, 2))
        loader = server.client.loader("p", reconnect_timeout=0)
        server.process.send_signal(signal.SIGSTOP)
        undo.callback(server.process.send_signal, signal.SIGCONT)
        with pytest.raises(UnavailableError, match="timed out"):
            next(iter(loader))


@pytest.mark.full
class TestBehindNginx:
    @pytest.fixture(scope="class")
    @staticmethod
    def behind(roots):
        with Server(roots=roots, prelude=SLOW) as server, nginx(server.url) as (url, logs):
            yield server, Client(url), logs

    def test_a_slow_index_and_a_slow_producer_outlast_its_timeout(self, behind, tmp_path):
        _, client, logs = behind
        client.put("slow", write_numbered(tmp_path / "slow", 3))
        batches = iter(client.loader("slow", reconnect_timeout=0))
        assert next(batches).ids == [0]
        # The first came on its own, and not when a buffer filled or the stream ended.
        assert "/stream" not in (logs / "access.log").read_text()
        assert [batch.ids[0] for batch in batches] == [1, 2]
        assert "timed out" not in (logs / "error.log").read_text()

    def test_a_trainer_may_pause_for_longer_than_it_waits(self, behind, tmp_path, caplog):
        _, client, logs = behind
        client.put("bulky", bulky(tmp_path, 30))
        batches = iter(client.loader("bulky"))
        first = list(islice(batches, 2))
        time.sleep(4)
        values = [int(batch["image"].max()) for batch in (*first, *batches)]
        assert values == list(range(30))
        wait_until(lambda: (logs / "access.log").read_text().count("/bulky/stream") > 1)
        assert not caplog.records

    def test_its_502_is_waited_out(self, behind, tmp_path):
        server, client, logs = behind
        client.put("kept", write_numbered(tmp_path, 3))
        loader = client.loader("kept")
        expected = record(client.loader("kept"))
        server.kill()
        with ThreadPoolExecutor() as trainer:
            run = trainer.submit(record, loader)
            wait_until(lambda: " 502 " in (logs / "access.log").read_text())
            server.start()
            assert run.result() == expected
