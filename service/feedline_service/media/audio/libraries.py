"""The libraries of the `audio` extra."""

import contextlib
import importlib.metadata
import platform
from functools import cache
from typing import Any

from feedline_service.core.extras import from_extra
from feedline_service.media.images.processor import UNUSUAL_PATHS


@cache
def library(name: str) -> Any:
    return from_extra("audio", name)


@cache
def decoders() -> frozenset[str]:
    """For the fingerprint. Lossy codecs round alike only on one kind of processor."""
    processor = platform.machine() + " without AVX2" * ("opencv without AVX2" in UNUSUAL_PATHS)
    found = [f"libsndfile {library('soundfile').__libsndfile_version__} on {processor}"]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        found.append(f"pyav {importlib.metadata.version('av')}")
    return frozenset(found)


def resampler() -> str:
    """For the fingerprint."""
    return f"libsoxr {library('soxr').__libsoxr_version__} on {platform.machine()}"
