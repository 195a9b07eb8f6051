"""Correcting one op moves the `kernels` fingerprint of the pipelines that use it, and no other."""

import pytest

from feedline import Pipeline, ops, sources
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.images.processor import UNUSUAL_PATHS
from feedline_service.media.images.resize import ANTIALIASED, OPENCV, PILLOW
from feedline_service.transforms.planner import make_plan
from support.data import write
from support.scenes import FIELDS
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


FILE, PLAIN = {"image": Field(BYTES)}, {"antialias": False}


@pytest.mark.parametrize(
    ("fields", "chain", "corrections"),
    [
        (FILE, [ops.Decode(), ops.RandomResizedCrop(9), ops.RandomHorizontalFlip()], 0),
        (FILE, [ops.Decode(), ops.Resize(9, **PLAIN), ops.Resize(8, "nearest", **PLAIN)], 0),
        (FIELDS, [ops.Resize(9, "nearest"), ops.Resize(8, "bicubic")], 0),
        (FIELDS, [ops.ColorJitter(1, 1, 1), ops.RandAugment(), ops.RandomPerspective()], 0),
        (FILE, [ops.Decode(orientation="ignore")], 1),
        ({"image": Field(BYTES, role="mask", on="photo")}, [ops.Decode()], 1),
        (FIELDS, [ops.Resize(9, "nearest", **PLAIN)], 1),
        (FIELDS, [ops.Resize(9, "bicubic", **PLAIN)], 1),
        (FIELDS, [ops.ToTensor(), ops.Resize(9, **PLAIN), ops.RandomPerspective()], 2),
        (FIELDS, [ops.ColorJitter(hue=0.1)], 1),
    ],
)
def test_a_correction_to_some_of_an_ops_settings_moves_only_those(fields, chain, corrections):
    noted = make_plan(chain, fields, Limits(), None).notes.implementations
    assert len(noted - {OPENCV, PILLOW, ANTIALIASED, *UNUSUAL_PATHS}) == corrections
