"""The trainer's handle on a server."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from feedline._endpoint import Endpoint, checked_token, pipeline_path
from feedline._errors import SpecError, UsageError, from_problem
from feedline._loading.http_feed import HttpFeed
from feedline._loading.loader import AsyncLoader, Loader, LoaderOptions, checked_options
from feedline._specs.base import Spec
from feedline._specs.documents import read_document
from feedline._specs.pipeline import Pipeline, PipelineLike

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8750


class Client:
    """Talks to one server.

    The arguments default to FEEDLINE_URL, FEEDLINE_TOKEN and FEEDLINE_CA_FILE.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        url = url or os.environ.get("FEEDLINE_URL") or f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
        if not isinstance(url, str):
            raise UsageError(f"expected one server's URL, got {url!r}")
        token = checked_token(token or os.environ.get("FEEDLINE_TOKEN"))
        ca_file = ca_file or os.environ.get("FEEDLINE_CA_FILE")
        ca_path = os.path.abspath(ca_file) if ca_file else None
        self._endpoint = Endpoint(url.rstrip("/"), token, ca_path)

    def put(
        self,
        name: str,
        pipeline: PipelineLike,
        *,
        replace: bool = False,
        on_progress: Callable[[int], object] | None = None,
    ) -> dict[str, Any]:
        """Hosts a Pipeline, a dict or a spec file, and returns its description once it is ready.

        Putting the same spec again changes nothing. `replace` allows another spec under a taken
        name, and scans the source again. `on_progress` gets the number of samples found so far.
        """
        description: dict[str, Any] = self._endpoint.call(
            "PUT", pipeline_path(name), params={"replace": replace}, json=_document_of(pipeline)
        )
        if description["status"] == "indexing":
            description = HttpFeed(self._endpoint, name).describe(
                wait=True, on_progress=on_progress
            )
            if "error" in description:  # The replacement failed, and the earlier version stays.
                raise from_problem(description["error"])
        return description

    def describe(self, name: str) -> dict[str, Any]:
        """A pipeline's status, size, fields, classes, spec and fingerprint."""
        return dict(self._endpoint.call("GET", pipeline_path(name)))

    def pipelines(self) -> list[dict[str, Any]]:
        """The description of every pipeline, by name."""
        return list(self._endpoint.call("GET", "/v1/pipelines")["pipelines"])

    def delete(self, name: str) -> None:
        self._endpoint.call("DELETE", pipeline_path(name))

    def info(self) -> dict[str, Any]:
        """The server's versions, workers and fast paths."""
        return dict(self._endpoint.call("GET", "/v1/info"))

    def loader(self, name: str, **options: Unpack[LoaderOptions]) -> Loader:
        """One rank's batches of a pipeline, pinned to the version that is there now."""
        return Loader(HttpFeed(self._endpoint, name), checked_options(options))

    def aloader(self, name: str, **options: Unpack[LoaderOptions]) -> AsyncLoader:
        """The `async for` form of `loader`."""
        return AsyncLoader(HttpFeed(self._endpoint, name), checked_options(options))

    def __repr__(self) -> str:
        return f"Client({self._endpoint.url!r})"


def _document_of(pipeline: PipelineLike) -> Any:
    """Documents are left for the server to judge, since it may know ops that this client lacks."""
    if isinstance(pipeline, Pipeline):
        return pipeline.to_dict()
    document = read_document(pipeline) if isinstance(pipeline, str | os.PathLike) else pipeline
    try:
        return json.loads(json.dumps(document, default=_plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise SpecError(f"the spec cannot be sent: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return value._document()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} is not JSON data")
