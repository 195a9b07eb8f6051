"""The routes that tell how the server is doing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from feedline_service.http.routing import PROBLEMS, Service, TheService, answers, api_router
from feedline_service.scheduling.meters import Meter

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_COUNTERS = {
    "samples": ("samples", "Samples handed to streams, less fillers"),
    "batches": ("batches", "Batches handed to streams"),
    "shared_batches": ("shared_batches", "Batches that a stream took from another's work"),
    "sent_bytes": ("bytes", "Bytes of those batches"),
    "bad_samples": ("bad_samples", "Samples that failed, whether skipped or not"),
    "starved_seconds": ("starved", "Time that streams waited for the workers"),
    "storage_wait_seconds": ("storage_wait", "Time that workers waited for storage"),
    "cache_hits": ("cache_hits", "Samples that came from the cache"),
    "cache_misses": ("cache_misses", "Samples that the cache did not hold"),
}

_api = api_router()


def add_routes(app: FastAPI) -> None:
    app.include_router(_api)
    described = PROBLEMS | answers("text/plain", "Prometheus's text format")
    app.get("/metrics", tags=["server"], response_class=Response, responses=described)(metrics)


@_api.get("/pipelines/{name}/stats", tags=["pipelines"])
async def stats(name: str, service: TheService) -> dict[str, Any]:
    """Throughput, time per op, the pool's load, and what they say is the limit."""
    return (await service.catalog.hosted(name)).stats(service.workers)


async def metrics(service: TheService) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    hosted = await service.catalog.all_hosted()
    registry.register(_Totals(service, {name: each.meter for name, each in hosted.items()}))
    return Response(generate_latest(registry), media_type=_EXPOSITION)


@dataclass(eq=False)
class _Totals(Collector):
    """Reads the meters when it is scraped, so that serving pays nothing for it."""

    service: Service
    meters: dict[str, Meter]

    def collect(self) -> Iterator[Metric]:
        service, load, meters = self.service, self.service.engine.load, self.meters
        yield GaugeMetricFamily("feedline_workers", "Workers", service.workers.size)
        yield GaugeMetricFamily("feedline_queued_tasks", "Tasks with no worker yet", load.queued)
        yield GaugeMetricFamily("feedline_buffered_bytes", "Batches held", service.budget.held)
        yield CounterMetricFamily(
            "feedline_worker_busy_seconds", "Time in which workers had a task", load.busy_seconds
        )
        for metric, (total, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"feedline_{metric}", meaning, labels=["pipeline"])
            for name, meter in meters.items():
                counter.add_metric([name], meter.totals[total])
            yield counter
        streams = GaugeMetricFamily("feedline_streams", "Open streams", labels=["pipeline"])
        stages = CounterMetricFamily(
            "feedline_stage_seconds", "Workers' time in each stage", labels=["pipeline", "stage"]
        )
        for name, meter in meters.items():
            streams.add_metric([name], meter.streams)
            for stage, seconds in meter.stages.items():
                stages.add_metric([name, stage], seconds)
        yield from (streams, stages)
