"""Correcting one op moves the `kernels` fingerprint of the pipelines that use it, and no other."""

import pytest

from feedline import Pipeline, ops, sources
from support.data import write
from support.servers import Server

CORRECTED = """
import dataclasses
from feedline import ops
from feedline_service.transforms import chain
chain._KERNELS[ops.Split] = dataclasses.replace(chain.kernel_for(ops.Split()), revision=2)
"""


@pytest.mark.full
def test_only_the_pipelines_that_use_a_corrected_kernel_move(client, host, roots, tmp_path):
    text = Pipeline(sources.Text(write(tmp_path / "a.txt", "a b\n")))
    pipelines = {
        "uses": text.map(ops.Split()),
        "within": text.map(ops.Compose([ops.Compose([ops.Split()])])),
        "other": text.map(ops.Rename({"text": "line"})),
    }
    moved = {}
    with Server(roots=roots, workers=1, prelude=CORRECTED) as corrected:
        for name, pipeline in pipelines.items():
            before, after = client.describe(host(pipeline)), corrected.client.put(name, pipeline)
            parts = zip(*(each["fingerprint"].split("-") for each in (before, after)), strict=True)
            moved[name] = [old != new for old, new in parts], after["kernels"]
        assert next(iter(corrected.client.loader("uses")))["text"] == [["a", "b"]]
    assert moved == {
        "uses": ([False, False, True], ["split revision 2"]),
        "within": ([False, False, True], ["split revision 2"]),
        "other": ([False, False, False], []),
    }
