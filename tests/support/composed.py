"""Small sources whose every sample can be told from the others."""

import numpy as np

from feedline import sources
from support.data import write_photos

PARTS = ("train", "validation", "test")


def numbered(folder, first, count, **columns):
    """A file of arrays whose field `number` counts from `first`."""
    np.savez(file := folder / f"from-{first}.npz", number=first + np.arange(count), **columns)
    return sources.Arrays(file)


def write_doc_files(folder):
    write_photos(folder / "snapshots", 9)
