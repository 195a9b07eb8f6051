"""What loaders report, and that reporting can do them no harm."""

import pickle
import socket
import time
from types import SimpleNamespace

import pytest

from feedline._loading.meter import Meter
from feedline._loading.reporter import _Recent
from feedline._remote.endpoint import Endpoint
from feedline._remote.http_feed import HttpFeed
from feedline._remote.reporting import HttpListener
from feedline._wire.reports import Report
from feedline_service.scheduling import reports
from support.data import record, write_numbered

SLOW = Report(samples_per_second=3, bytes_per_second=9, waiting=0.0)


def test_rates_add_up_and_the_loader_that_waits_most_is_judged(server, host, tmp_path):
    name = host(write_numbered(tmp_path, 2))
    listener = HttpListener(Endpoint(server.url), name)
    version = server.client.describe(name)["fingerprint"]
    busy = Report(samples_per_second=4, bytes_per_second=9, waiting=0.5, finishing=0.9)
    assert [listener.report("a", version, SLOW), listener.report("b", version, busy)] == [1, 1]
    assert listener.report("c", "another-version-altogether", SLOW) > 10
    stats = server.get("/v1/stats").json()["pipelines"][name]
    assert (stats["loaders"], stats["samples_per_second"]) == (2, 7)
    assert "finishing" in stats["verdict"]["text"]
    listener.report("b", version, None)
    assert server.client.stats(name)["samples_per_second"] == 3


@pytest.mark.parametrize("figure", ["waiting=2", "samples_per_second=nan", "starved=-1"])
def test_a_figure_that_cannot_be_is_refused(server, host, tmp_path, figure):
    route = f"/v1/pipelines/{host(write_numbered(tmp_path, 2))}/reports?loader=a"
    assert server.request("POST", f"{route}&{figure}").status_code == 400
    assert server.request("POST", f"{route}&from_the_future=1").status_code == 200


def test_many_loaders_are_slowed_down_and_a_killed_one_is_forgotten(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100.0)
    monkeypatch.setattr(reports, "time", clock)
    heard = reports.Reports()
    pauses = [heard.hear(str(rank), SLOW) for _ in range(2) for rank in range(1024)][1024:]
    assert sum(1 / pause for pause in pauses) < 25
    clock.monotonic = lambda: 100 + 1.5 * pauses[0]
    assert len(heard) == 1024
    clock.monotonic = lambda: 100 + 3 * pauses[0]
    assert heard.current() == []


@pytest.mark.parametrize(("state", "waiting"), [("training", 0.1), ("waiting", 0.9)])
def test_a_step_that_never_ends_shows_before_it_does(state, waiting):
    recent = _Recent(meter := Meter())
    meter.totals.batches, meter.totals.samples = 20, 100
    meter.totals.waited = meter.totals.trained = 1.0
    meter.state, meter.state_since = state, time.perf_counter()
    assert (recent.report().samples_per_second, recent.report().waiting) == (50, 0.5)
    meter.state_since -= 8
    stalled = recent.report()
    assert (stalled.samples_per_second, stalled.waiting) == pytest.approx((10, waiting), rel=0.1)
    assert (stalled.stalled > 0.5) == (state == "waiting")
    meter.state = "resting"
    assert recent.report() is None


@pytest.mark.full
def test_a_server_that_never_answers_a_report_holds_nothing_up(client, host, tmp_path, monkeypatch):
    name = host(write_numbered(tmp_path, 8).batch(2))
    expected = record(client.loader(name))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        listener = HttpListener(Endpoint(f"http://127.0.0.1:{deaf.getsockname()[1]}"), name)
        monkeypatch.setattr(HttpFeed, "listeners", [listener])
        monkeypatch.setattr("feedline._remote.reporting._TIMEOUT", 600)
        deaf.settimeout(30)
        loader = client.loader(name)
        batches = iter(loader)
        next(batches)
        with deaf.accept()[0] as unanswered:
            assert unanswered.recv(4) == b"POST"
            assert record(batches) == expected[1:]
            loader.close()
    assert pickle.loads(pickle.dumps(loader)).stats()["batches"] == 4
