"""Stats, metrics and logs."""

import json
import time
from itertools import islice

import pytest
from prometheus_client.parser import text_string_to_metric_families

from feedline import Pipeline, ops, sources
from feedline._wire.verdict import judge_alone
from feedline_service.execution.costs import Cost
from feedline_service.scheduling.meters import Meter, PoolLoad
from support import servers
from support.data import training, write_numbered
from support.tiers import kept_processes


@pytest.fixture(scope="module")
def server(roots):
    with servers.Server(
        "--plugin=support.slow", "--log-format=json", roots=roots, prelude=kept_processes()
    ) as running:
        yield running


def test_a_pool_that_others_keep_busy_is_not_blamed_by_a_pipeline_that_needs_none():
    pool = PoolLoad()
    hog, sliced = Meter(pool), Meter(pool)
    for meter in (hog, sliced):
        meter.open_stream()
    with hog.load.task(workers=1):
        time.sleep(0.3)
        for meter in (hog, sliced):
            meter.count_task(8, Cost(stages={"decode": 0.1}))
            meter.count(starved=0.3)
    limits = [judge_alone(meter.recent(1))["limit"] for meter in (hog, sliced)]
    assert limits == ["workers", "server"]


def test_a_new_pipeline_does_not_count_the_pools_earlier_work():
    pool = PoolLoad()
    with pool.task(workers=1):
        time.sleep(0.01)
    meter = Meter(pool)
    meter.open_stream()
    meter.count(batches=1)
    assert meter.recent(1)["pool"]["busy"] == 0


@pytest.mark.full
@pytest.mark.alone
def test_a_pause_between_epochs_is_not_the_trainers_time(server, tmp_path):
    server.client.put("pause", write_numbered(tmp_path, 2))
    with server.client.loader("pause") as loader:
        started = time.perf_counter()
        list(loader)
        time.sleep(0.5)
        list(loader)
        assert 0 < loader.stats()["seconds"] <= time.perf_counter() - started - 0.5


@pytest.mark.full
@pytest.mark.alone
def test_a_preview_does_not_pass_for_a_run(server, tmp_path):
    server.client.put("idle", write_numbered(tmp_path, 8).batch(2))
    list(server.client.loader("idle"))
    time.sleep(1.2)
    before = server.client.stats("idle")
    assert server.get("/v1/pipelines/idle/preview.json").status_code == 200
    after = server.client.stats("idle")
    assert (after["samples_per_second"], after["pool"]) == (0, before["pool"])


def test_stages_keep_the_chains_order_and_names_with_a_cache(server, photos):
    chain = ops.Decode(), ops.Resize(40), ops.RandomCrop(32), ops.RandomHorizontalFlip()
    server.client.put("cached", Pipeline(sources.ImageFolder(photos)).map(*chain).cache().batch(4))
    with server.client.loader("cached") as loader:
        list(loader), list(loader)
    assert [stage["name"] for stage in server.client.stats("cached")["stages"]] == [
        "reading",
        "decode at transforms[0] + resize at transforms[1] + filling the cache",
        "random_crop at transforms[2]",
        "random_horizontal_flip at transforms[3]",
        "packing",
    ]


def test_metrics_count_what_was_served(server, tmp_path):
    spec = {**write_numbered(tmp_path, 10, bad=[3, 4]).batch(4).to_dict(), "on_error": "skip"}
    server.client.put("counted", spec)
    list(server.client.loader("counted"))
    server.get("/v1/pipelines/counted/preview.png").raise_for_status()
    counted = {
        sample.name: sample.value
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
        if sample.labels == {"pipeline": "counted"}
    }
    stats = server.client.stats("counted")
    for name, expected in {"samples": 8, "batches": 3, "bad_samples": 2}.items():
        assert counted[f"feedline_{name}_total"] == stats[name] == expected


@pytest.mark.full
@pytest.mark.alone
def test_bench_prints_a_table_or_json(server, photos):
    server.client.put("photos", training(photos))
    bench = ("bench", "photos", "--seconds=0.5", f"--url={server.url}")
    table = servers.feedline(*bench).stdout
    assert "samples/s" in table
    assert "decode at transforms[0] + random_resized_crop at transforms[1]" in table
    report = json.loads(servers.feedline(*bench, "--step-time=0.3", "--json").stdout)
    assert report["verdict"]["limit"] == "trainer"
    refusal = servers.feedline("bench", "photo", f"--url={server.url}")
    assert (refusal.returncode, refusal.stderr.count("\n")) == (1, 1)
    assert "'photos'" in refusal.stderr
    assert "feedline put photos.yaml" in servers.feedline("bench", "photos.yaml").stderr


def test_each_line_of_the_log_is_one_json_event(server, tmp_path):
    write_numbered(tmp_path, 2)
    (tmp_path / 'two\nlines "quoted".png').write_bytes(b"no picture")
    spec = Pipeline(sources.ImageFolder(tmp_path)).map(ops.Decode()).batch(3).to_dict()
    server.client.put("logged", {**spec, "on_error": "skip"})
    list(islice(server.client.loader("logged"), 1))
    events = [json.loads(line) for line in server.log.splitlines()]
    assert [event["level"] for event in events if "quoted" in event["message"]] == ["WARNING"]
