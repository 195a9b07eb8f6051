"""Indexes and reads a source in this process, for tests that need many."""

import tempfile
from pathlib import Path

from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.sources.reader import Scan, index_source
from feedline_service.storage.index import IndexWriter
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site


def reader_of(source, skips=False, roots=("/",), **limits):
    site = Site(Roots.of(roots), Limits(**limits))
    with tempfile.TemporaryDirectory() as folder:
        return index_source(
            source, Scan(site, IndexWriter(Path(folder)), lambda _: None, skips=skips)
        )[0]


def read_all(source, **limits):
    reader = reader_of(source, **limits)
    return [reader.read(number, Rng(0, 0, number, 0)) for number in range(len(reader))]
