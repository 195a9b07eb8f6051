"""A batch's memory is used again as soon as it is let go, with no wait for a collection."""

import gc

import pytest

import feedline
from feedline import Pipeline, ops, sources
from support import nested
from support.data import write_photos


def photos(folder):
    source = sources.ImageFolder(write_photos(folder, 40))
    return Pipeline(source).map([ops.Decode(), ops.RandomResizedCrop(8), ops.HwcToChw()]).batch(1)


def nested_items(_):
    return Pipeline(sources.Dataset([nested.item(n % 7) for n in range(40)])).batch(1)


@pytest.mark.parametrize("pipeline", [photos, pytest.param(nested_items, marks=pytest.mark.full)])
def test_making_and_reading_batches_leaves_no_cycles(pipeline, tmp_path):
    with feedline.local(pipeline(tmp_path), workers=1) as loader:
        batches = len(list(loader))
        gc.collect()
        gc.disable()
        try:
            assert len(list(loader)) == batches == 40
            assert gc.collect() < batches
        finally:
            gc.enable()
