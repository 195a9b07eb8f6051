"""The service's engine, used with no server. The service is imported only when asked for."""

import importlib
import os
from types import ModuleType
from typing import Unpack

from feedline._errors import FeedlineError
from feedline._loading.loader import Loader, LoaderOptions, checked_options
from feedline._specs.pipeline import Pipeline, PipelineLike


def import_service(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"feedline_service.{module}")
    except ModuleNotFoundError as error:
        raise FeedlineError(
            f"this needs Feedline's service extra ({error.name} is missing); "
            'in a clone of Feedline, run: pip install ".[service]"'
        ) from None


def local(
    pipeline: PipelineLike, *, workers: int | None = None, **options: Unpack[LoaderOptions]
) -> Loader:
    """A loader with its own worker processes, one for each core by default.

    It gives the same bytes as a server would. Relative paths are under the current folder.
    """
    checked = checked_options(options)
    if isinstance(pipeline, str | os.PathLike):
        pipeline = Pipeline.from_file(pipeline)
    elif not isinstance(pipeline, Pipeline):
        pipeline = Pipeline.from_dict(pipeline)
    return Loader(import_service("local").LocalFeed(pipeline._spec, workers), checked)
