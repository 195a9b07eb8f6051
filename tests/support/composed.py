"""Small sources whose every sample can be told from the others."""

import numpy as np

from feedline import sources
from feedline_service.core.rng import Rng
from feedline_service.order.interleaving import Interleaving
from support.data import write_photos
from support.scans import read_all, reader_of

PARTS = ("train", "validation", "test")


def numbered(folder, first, count, **columns):
    """A file of arrays whose field `number` counts from `first`."""
    np.savez(file := folder / f"from-{first}.npz", number=first + np.arange(count), **columns)
    return sources.Arrays(file)


def table(count=0, first=0, **columns):
    count = count or len(next(iter(columns.values())))
    return sources.Arrays({"number": first + np.arange(count), **columns})


def field_of(source, name="number"):
    return [np.asarray(sample[name]).tolist() for sample in read_all(source)]


def epoch_of(source, name="number", epoch=0):
    reader = reader_of(source)
    ids = np.arange(reader.epoch_length)
    if reader.quotas:
        ids, _ = Interleaving(reader.quotas, shuffle=True).at(ids, 0, epoch)
    return [reader.read(each, Rng(0, 0, 0, 0))[name].tolist() for each in ids.tolist()]


def write_doc_files(folder):
    write_photos(folder / "snapshots", 9)
