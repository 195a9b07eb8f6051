"""Feedline's client: define pipelines, put them on a server, and iterate over their batches."""

from feedline import ops, sources
from feedline._api.client import Client
from feedline._api.local import apply, local
from feedline._api.pickles import keep_old_module_names as _keep_old_module_names
from feedline._batch import Batch, SkippedSample
from feedline._errors import (
    AccessError,
    ConflictError,
    DataError,
    FeedlineError,
    NotFoundError,
    SpecError,
    StateError,
    UnavailableError,
    UsageError,
)
from feedline._loading.loader import AsyncLoader, Loader
from feedline._specs.pipeline import Pipeline
from feedline._specs.plugins import op, source
from feedline._version import VERSION as __version__  # noqa: F401

_keep_old_module_names()

__all__ = [
    "AccessError",
    "AsyncLoader",
    "Batch",
    "Client",
    "ConflictError",
    "DataError",
    "FeedlineError",
    "Loader",
    "NotFoundError",
    "Pipeline",
    "SkippedSample",
    "SpecError",
    "StateError",
    "UnavailableError",
    "UsageError",
    "apply",
    "local",
    "op",
    "ops",
    "source",
    "sources",
]
