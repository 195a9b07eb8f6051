"""Each verdict against its real cause, as the loader gives it and as the server does."""

import json
import time

import pytest

import feedline
from feedline import Client, Pipeline, ops, sources
from feedline._wire.payload import finish_field
from support.data import MEAN, STD, encode, picture, write_numbered
from support.proxies import Fault, FaultyProxy
from support.servers import Server, wait_until
from support.slow import SlowDisk, linger
from support.small_s3 import SmallS3
from support.streams import bulky
from support.tiers import kept_processes

pytestmark = [pytest.mark.full, pytest.mark.alone]


@pytest.fixture(scope="module")
def server(roots):
    with Server("--plugin=support.slow", roots=roots, prelude=kept_processes()) as running:
        yield running


def train(loader, step_time, seconds=1.8):
    """Long enough for two reports. The iterator is returned, so that the run goes on."""
    batches = loader.forever()
    next(batches)
    loader.stats(reset=True)
    while loader.stats()["seconds"] < seconds:
        time.sleep(step_time)
        next(batches)
    return batches


def judged(server, name, step_time, url=None, **options):
    """The loader's verdict, and the server's stats at that moment."""
    with Client(url or server.url).loader(name, **options) as loader:
        running = train(loader, step_time)
        verdict, stats = loader.verdict(), server.client.stats(name)
        del running
    assert stats["loaders"] == 1
    return verdict, stats


def test_a_sleeping_trainer_is_named_at_its_real_rate_though_its_epoch_fits_in_buffers(
    server, tmp_path
):
    server.client.put("trainer", write_numbered(tmp_path, 120).map(linger(seconds=0.003)).batch(2))
    with server.client.loader("trainer") as loader:
        assert loader.verdict()["limit"] is None
        seen = []
        for _ in zip(range(14), loader, strict=False):
            seen.append(server.client.stats("trainer"))
            time.sleep(0.2)
    assert {each["verdict"]["limit"] for each in seen} == {None, "trainer"}
    assert seen[-1]["samples"] == 120  # All were sent long ago.
    for stats in seen[-6:]:
        assert stats["verdict"]["limit"] == "trainer"
        assert 5 < stats["samples_per_second"] <= 2 / 0.2
    wait_until(lambda: not server.client.stats("trainer")["loaders"], seconds=4)
    stats = server.client.stats("trainer")
    assert (stats["samples_per_second"], stats["verdict"]["limit"]) == (0, "trainer")


def test_the_start_of_an_epoch_is_blamed_on_nobody(server, tmp_path):
    server.client.put("starts", write_numbered(tmp_path, 8).map(linger(seconds=0.02)).batch(2))
    with server.client.loader("starts") as loader:
        for _ in range(2):
            loader.stats(reset=True)
            limits = []
            for _ in loader:
                limits.append(loader.verdict()["limit"])
                time.sleep(0.15)
            assert limits == [None, "trainer", "trainer", "trainer"]
            assert loader.stats()["seconds"] > 4 * 0.15


def test_a_slow_op_is_named_with_the_workers_that_would_keep_up(server, tmp_path):
    spec = write_numbered(tmp_path, 200).map(linger(seconds=0.05), ops.HwcToChw()).batch(8)
    server.client.put("op", spec)
    verdict, stats = judged(server, "op", 0.05)
    for each in (verdict, stats["verdict"]):
        assert (each["limit"], each["stage"]) == ("workers", "linger at transforms[1]")
        # A step needs 8 x 50 ms of work every 50 ms. That is 8 workers, and there are 2.
        assert 4 <= each["more_workers"] <= 9
    stages = {stage["name"]: stage for stage in stats["stages"]}
    assert list(stages) == [
        "reading",
        "decode at transforms[0]",
        "linger at transforms[1]",
        "hwc_to_chw at transforms[2]",
        "packing",
    ]
    assert 50_000 <= stages[verdict["stage"]]["microseconds"] < 100_000
    assert stats["pool"]["busy"] > 0.75


def test_a_slow_op_is_named_when_every_batch_is_an_epochs_first(server, tmp_path):
    server.client.put("short", write_numbered(tmp_path, 4).map(linger(seconds=0.05)).batch(4))
    with server.client.loader("short") as loader:
        for _ in range(4):
            for _ in loader:
                time.sleep(0.01)
        assert loader.verdict()["stage"] == "linger at transforms[1]"


def test_slow_storage_is_named(server):
    server.client.put("storage", Pipeline(SlowDisk(seconds=0.03)).batch(8))
    verdict, stats = judged(server, "storage", 0.01)
    assert verdict["limit"] == stats["verdict"]["limit"] == "storage"


def test_a_slow_object_store_is_named():
    objects = {f"a/{number}.jpg": encode(picture(8, 8)) for number in range(200)}
    with (
        SmallS3(objects) as store,
        Server(roots=["s3://slow"], env=store.variables, workers=1) as server,
    ):
        server.client.put("s3", Pipeline(sources.ImageFolder("s3://slow")).batch(4))
        store.fault = lambda: time.sleep(0.15)
        verdict, stats = judged(server, "s3", 0.005)
    assert verdict["limit"] == stats["verdict"]["limit"] == "storage"


def test_a_buffer_that_leaves_workers_idle_is_blamed_on_the_server(roots, tmp_path):
    spec = write_numbered(tmp_path, 200).map(ops.Resize([128, 128]), linger(seconds=0.1)).batch(1)
    one_batch = "--max-buffer-bytes=60000"
    with Server("--plugin=support.slow", one_batch, roots=roots, workers=4) as server:
        server.client.put("buffer", spec)
        verdict, stats = judged(server, "buffer", 0.005)
    assert verdict["limit"] == stats["verdict"]["limit"] == "server"


@pytest.mark.parametrize("fits_in_buffers", [False, True])
def test_a_throttled_link_is_named(server, tmp_path, fits_in_buffers):
    small = write_numbered(tmp_path, 40).map(ops.Resize([128, 128]))
    spec, rate = (small, 4e5) if fits_in_buffers else (bulky(tmp_path), 15e6)
    server.client.put("network", spec.batch(1), replace=True)
    with FaultyProxy(server.port, bytes_per_second=rate) as proxy:
        verdict, stats = judged(server, "network", 0.01, proxy.url)
    for each in (verdict, stats["verdict"]):
        assert (each["limit"], each["more_workers"]) == ("network", None)


def test_finishing_that_waits_for_a_core_does_not_pass_for_a_slow_link(
    server, tmp_path, monkeypatch
):
    def with_no_core(*arguments, **options):
        time.sleep(0.1)
        return finish_field(*arguments, **options)

    monkeypatch.setattr("feedline._loading.unpacking.finish_field", with_no_core)
    server.client.put("finish", write_numbered(tmp_path, 100).map(ops.Normalize(MEAN, STD)))
    verdict, stats = judged(server, "finish", 0.005)
    for each in (verdict, stats["verdict"]):
        assert (each["limit"], "finishing" in each["text"]) == ("trainer", True)


def test_a_stream_that_was_lost_does_not_pass_for_a_slow_link(server, tmp_path):
    server.client.put("lost", write_numbered(tmp_path, 40).batch(1))
    with FaultyProxy(server.port) as proxy, Client(proxy.url).loader("lost") as loader:
        proxy.faults.extend([Fault("cut", 5000), *(Fault("cut", 0) for _ in range(5))])
        list(loader)
        verdict = loader.verdict()
    assert verdict["limit"] is None
    assert "a stream was lost" in verdict["text"]


def test_a_local_loader_has_a_verdict_too(tmp_path):
    spec = write_numbered(tmp_path, 40).map(linger(seconds=0.05)).batch(2)
    with feedline.local(spec, workers=1) as loader:
        train(loader, 0, seconds=0.6)
        assert loader.verdict()["stage"] == "linger at transforms[1]"


def test_each_replica_hears_from_the_loader(server, tmp_path):
    server.client.put("twice", write_numbered(tmp_path, 200).map(linger(seconds=0.05)).batch(4))
    with (
        FaultyProxy(server.port) as other,
        Client([server.url, other.url]).loader("twice") as loader,
    ):
        running = train(loader, 0.01)
        assert loader.verdict()["limit"] == "workers"
        assert server.client.stats("twice")["loaders"] == 1
        del running


def test_an_old_server_gives_verdicts_and_is_not_troubled_by_reports(released, roots, tmp_path):
    with released.server("--plugin=support.slow", roots=roots) as old:
        old.client.put("op", write_numbered(tmp_path, 200).map(linger(seconds=0.03)).batch(4))
        with old.client.loader("op") as loader:
            train(loader, 0.01, seconds=1)
            assert loader.verdict()["limit"] == "workers"
            train(loader, 0.25, seconds=1)
            assert loader.verdict()["limit"] == "trainer"
        assert "Traceback" not in old.log


def test_an_old_client_is_judged_only_once_buffers_cannot_explain_it(released, server, tmp_path):
    server.client.put("old", write_numbered(tmp_path, 200).map(linger(seconds=0.05)).batch(4))
    script = """
import feedline, json, sys
client = feedline.Client(sys.argv[1])
with client.loader("old") as loader:
    seen = [client.stats("old") for _ in zip(range(30), loader)]
    print(json.dumps([seen[1], seen[-1], loader.verdict()]))
"""
    server.get("/v1/pipelines/old/preview.json")  # So that the workers have opened it.
    early, late, own = json.loads(released.python(script, server.url))
    assert (early["verdict"]["limit"], late["verdict"]["limit"]) == (None, "workers")
    assert "do not report" in late["verdict"]["text"]
    assert (late["loaders"], own["limit"]) == (0, "workers")
    assert 15 < late["samples_per_second"] <= 2 / 0.05
