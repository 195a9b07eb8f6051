"""Requests that would hold the event loop, were they answered on it."""

import asyncio
import time

import numpy as np
import psutil
import pytest
import safetensors.numpy

from feedline import Pipeline, SpecError, sources
from feedline._specs.values import MAX_BATCH_SIZE
from feedline_service.order.epoch_order import EpochOrder
from feedline_service.order.grouping import GroupedInterleaving, Groups
from feedline_service.order.quotas import Quotas
from feedline_service.scheduling.picking import Picker
from feedline_service.storage.index_files import IndexFiles
from support.data import write, write_numbered
from support.servers import Server


@pytest.mark.full
def test_a_padded_batch_of_the_largest_size_repeats_its_first_sample(server, host, tmp_path):
    name = host(Pipeline(sources.Text(write(tmp_path / "t.txt", "ab\nc\n"))).batch(4, last="pad"))
    answer = server.get(f"/v1/pipelines/{name}/batches/0", batch_size=MAX_BATCH_SIZE)
    tensors, fillers = safetensors.numpy.load(answer.content), MAX_BATCH_SIZE - 2
    assert tensors["text"].tobytes() == b"abc" + b"ab" * fillers
    assert np.array_equal(tensors["feedline.lengths.text"], [2, 1] + [2] * fillers)
    assert np.array_equal(tensors["feedline.ids"], [0, 1] + [0] * fillers)
    assert np.flatnonzero(tensors["feedline.valid"]).tolist() == [0, 1]


def test_a_spec_of_too_many_ops_is_refused_however_they_nest(client, tmp_path):
    nested = {"op": "compose", "transforms": [{"op": "decode"}] * 100}
    spec = {"source": {"type": "image_folder", "path": str(tmp_path)}, "transforms": [nested] * 100}
    with pytest.raises(SpecError, match="has 10,100 ops, above the limit of 10,000"):
        client.put("many-ops", spec)


def test_ranks_that_ask_at_once_work_out_each_window_of_a_grouped_mix_once(tmp_path, monkeypatch):
    made, make = [], GroupedInterleaving._make_window

    def noted(self, number, *key):
        made.append(number)
        time.sleep(0.01)  # Long enough for the others to ask.
        return make(self, number, *key)

    monkeypatch.setattr(GroupedInterleaving, "_make_window", noted)
    groups = Groups(np.arange(30), np.array([0, 12, 30]), run=16)
    order = EpochOrder(4096, True, Quotas(np.array([10, 20]), np.array([1024, 3072])), groups)
    picker = Picker(order, IndexFiles(tmp_path), None)

    async def every_rank():
        return await asyncio.gather(*(picker.at(0, 0, range(r, 4096, 256)) for r in range(256)))

    ids = np.array([picks.ids for picks in asyncio.run(every_rank())])
    assert made == [0, 1, 2, 3]
    assert ((ids < 10).sum(), (ids >= 10).sum()) == (1024, 3072)


@pytest.mark.full
def test_the_loop_does_next_to_none_of_their_work(tmp_path):
    spec = write_numbered(tmp_path, 2).batch(2, last="pad").to_dict()
    long = spec | {"transforms": spec["transforms"] + [{"op": "random_horizontal_flip"}] * 3000}
    with Server(roots=[tmp_path], workers=1) as server:
        process = psutil.Process(server.process.pid)

        def loop_seconds():
            """Of CPU, which a busy machine hardly inflates."""
            return next(sum(times) for id_, *times in process.threads() if id_ == process.pid)

        server.client.put("short", spec)
        server.client.put("long", long)
        for method, path, body in [
            ("GET", "short/batches/0?batch_size=262144", None),
            ("PUT", "long", long),
            ("GET", "long/preview.json", None),
            ("GET", "long/stats", None),
            ("GET", "long", None),
        ]:
            before = loop_seconds()
            assert server.request(method, f"/v1/pipelines/{path}", json=body).status_code == 200
            assert loop_seconds() - before < 0.1, path
        before = loop_seconds()
        assert "/healthz" in server.get("/openapi.json").json()["paths"]
        assert loop_seconds() - before < 0.1
        assert len(server.client.stats("long")["stages"]) <= 201
