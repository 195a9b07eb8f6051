"""Indexes and reads a source in this process, for tests that need many."""

import tempfile
from pathlib import Path

from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.sources.reader import Scan, index_source
from feedline_service.storage.index import IndexWriter
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site


def indexed(source, folder, skips=False, roots=("/",), **limits):
    """Its reader, with the index in `folder`."""
    site = Site(Roots.of(roots), Limits(**limits))
    return index_source(source, Scan(site, IndexWriter(folder), lambda _: None, skips=skips))[0]


def reader_of(source, skips=False, roots=("/",), **limits):
    with tempfile.TemporaryDirectory() as folder:
        return indexed(source, Path(folder), skips, roots, **limits)


def read_all(source, **limits):
    reader = reader_of(source, **limits)
    return [reader.read(number, Rng(0, 0, number, 0)) for number in range(len(reader))]
