"""An object store that goes away, and comes back or does not."""

import contextlib
import itertools
import time

import pytest

import feedline
from feedline import Pipeline, UnavailableError, sources
from feedline_service.core.failures import OutageError
from feedline_service.storage import objects
from feedline_service.storage.outages import Patience
from feedline_service.storage.roots import Roots
from support import servers
from support.data import write
from support.servers import Server
from support.small_s3 import small_s3
from support.tokens import END, write_tokenizer

LINES = [f"line {number}" for number in range(6)]
TEXT = "\n".join(LINES).encode()
OUTAGES = [500, 503, 429, "drop", "cut"]


@pytest.fixture(scope="module")
def running_store():
    with small_s3({"lines.txt": TEXT}) as store:
        yield store


@pytest.fixture
def store(running_store):
    yield running_store
    running_store.fault = lambda: None


@pytest.fixture
def patience(monkeypatch):
    monkeypatch.setattr(objects, "PATIENCE", fresh := Patience())
    return fresh


def faults(*first):
    """One for each of the next requests."""
    coming = iter(first)
    return lambda: next(coming, None)


def outage(fault, seconds):
    """It lasts so long from the next request."""
    ends = []
    return lambda: (
        ends.append(time.monotonic() + seconds) or (fault if time.monotonic() < ends[0] else None)
    )


def read():
    return Roots.of(["s3://outages"]).read("s3://outages/lines.txt")


@pytest.mark.parametrize("fault", OUTAGES)
def test_a_read_is_tried_again_until_the_store_is_back(store, patience, fault):
    store.fault = faults(fault, fault)
    assert read() == TEXT


@pytest.mark.parametrize("fault", [*OUTAGES, "hang"])
def test_a_store_that_stays_away_is_an_outage(store, patience, fault):
    patience.fit_within(0.2)
    store.fault = lambda: fault
    with pytest.raises(OutageError, match="the object store s3://outages is unavailable"):
        read()


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refusal_is_no_outage_and_is_not_waited_out(store, patience, status):
    store.fault = faults(status)
    with pytest.raises(OSError, match=f"{status}|No such object"):
        read()


def test_a_store_that_is_known_to_be_down_gets_one_try(store, patience):
    patience.retry_seconds, store.fault = 0.05, lambda: 503
    with pytest.raises(OutageError):
        read()
    store.fault = faults(503)
    with pytest.raises(OutageError):
        read()
    assert read() == TEXT


def test_a_scan_fails_even_if_its_reader_passes_over_an_outage(store, patience):
    store.fault = lambda: 503
    with (
        pytest.raises(OutageError, match="gave up after 0 s"),
        patience.lasting(0),
        contextlib.suppress(Exception),
    ):
        read()


@pytest.fixture(scope="module")
def impatient(running_store, tmp_path_factory):
    """Its workers give a store half a second, and its scans four."""
    flags = "--sample-timeout=2", "--outage-timeout=4"
    with Server(
        *flags, roots=["s3://outages", tmp_path_factory.getbasetemp()], workers=1
    ) as server:
        server.client.put("p", Pipeline(sources.Text("lines.txt")).batch(2).on_error("skip"))
        yield server.client


def lines_of(loader):
    return [line for batch in loader for line in batch["text"]]


@pytest.mark.full
@pytest.mark.parametrize("fault", [503, "drop", "hang"])
def test_a_stream_outlasts_an_outage_and_skips_nothing(store, impatient, fault):
    store.fault = outage(fault, 4)
    assert lines_of(impatient.loader("p", skip_crashes=True, max_skipped=1)) == LINES


@pytest.mark.full
@pytest.mark.parametrize("fault", [503, "hang"])
def test_a_stream_gives_up_after_its_reconnect_timeout_and_can_go_on(store, impatient, fault):
    store.fault = lambda: fault
    batches = iter(impatient.loader("p", skip_crashes=True, reconnect_timeout=0.5))
    with pytest.raises(UnavailableError, match=r"s3://outages is unavailable.*reconnect_timeout"):
        next(batches)
    store.fault = lambda: None
    assert lines_of(batches) == LINES


@pytest.mark.full
def test_indexing_outlasts_an_outage_for_as_long_as_the_flag_says(store, impatient):
    store.fault = outage(503, 2.5)
    assert impatient.put("late", Pipeline(sources.Text("*.txt")))["samples"] == len(LINES)
    store.fault = lambda: 503
    with pytest.raises(UnavailableError, match=r"gave up after 4 s \(--outage-timeout"):
        impatient.put("never", Pipeline(sources.Text("*.txt")))


def assert_outlasts_at_the_last_request(store, run):
    """That one is a worker's, which by itself would not wait for so long."""
    requests = []
    store.fault = lambda: requests.append(None)
    expected = run()
    numbers, away = itertools.count(1), outage(503, 2.5)
    store.fault = lambda: away() if next(numbers) >= len(requests) else None
    assert run() == expected
    assert next(numbers) > len(requests) + 2


@pytest.mark.full
def test_the_workers_that_help_a_scan_outlast_an_outage_too(store, impatient, tmp_path):
    unused = itertools.count()

    def put():
        """With another tokenizer each time, or the tokens would be kept and no worker read."""
        tokenizer = write_tokenizer(tmp_path / "tokenizer.json", unused=next(unused))
        packed = Pipeline(sources.Packed(sources.Text("lines.txt"), tokenizer, 4, END))
        return impatient.put("packed", packed, replace=True)["packed"]

    assert_outlasts_at_the_last_request(store, put)


@pytest.mark.full
def test_check_outlasts_an_outage_and_blames_no_sample(store, tmp_path):
    spec = write(tmp_path / "spec.yaml", "source: {type: text, path: 's3://outages/lines.txt'}")
    flags = "--all", "--workers=1"
    assert_outlasts_at_the_last_request(
        store, lambda: servers.feedline("check", spec, *flags).check_returncode()
    )


@pytest.mark.full
def test_local_indexing_waits_for_the_loaders_reconnect_timeout(store):
    store.fault = lambda: "drop"
    with pytest.raises(UnavailableError, match=r"gave up after 0\.5 s"):
        feedline.local(
            Pipeline(sources.Text("s3://outages/lines.txt")), workers=1, reconnect_timeout=0.5
        )
