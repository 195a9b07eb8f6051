"""Datasets made of a few videos."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path


@contextlib.contextmanager
def video_set(videos: Sequence[Path], count: int) -> Iterator[str]:
    """`count` files in one class folder. Each MP4 ends with padding of its own, so that nothing
    learnt of one can serve for another."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "videos").mkdir()
        for number, video in zip(range(count), itertools.cycle(videos)):
            data = video.read_bytes()
            padding = b"\0\0\0\x10free%08d" % number if data[4:8] == b"ftyp" else b""
            with Path(scratch, "videos", f"{number:05}{video.suffix}").open("wb") as copy:
                copy.write(data + padding)
                copy.flush()
                os.fsync(copy)  # Or the kernel would write it out during someone's turn.
        yield scratch
