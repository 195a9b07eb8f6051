"""Batches from a server.

The stream uses `http.client`, which reads straight into a batch's buffer. httpx hands over
64 KiB at a time, at several times the CPU.
"""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
from numpy.typing import NDArray

from feedline._endpoint import CONNECT_TIMEOUT, Endpoint, pipeline_path
from feedline._errors import FeedlineError, UnavailableError, from_problem
from feedline._wire.buffers import Allocate
from feedline._wire.finishing import KNOWN_STEPS
from feedline._wire.frames import FrameReader, Kind
from feedline._wire.steps import Address

_SILENCE_TIMEOUT = 15.0  # A live server sends a heartbeat every second.
_POLL_INTERVAL = 0.2
_MAX_PROBLEM_BYTES = 1 << 20


@dataclass(frozen=True)
class HttpFeed:
    endpoint: Endpoint
    name: str

    def describe(
        self, *, wait: bool, on_progress: Callable[[int], object] | None = None
    ) -> dict[str, Any]:
        while True:
            description: dict[str, Any] = self.endpoint.call("GET", pipeline_path(self.name))
            if description["status"] == "failed":
                raise from_problem(description["error"])
            if description["status"] == "ready" or not wait:
                return description
            if on_progress:
                on_progress(description["progress"])
            time.sleep(_POLL_INTERVAL)

    def stream(self, fingerprint: str, start: Address, allocate: Allocate) -> "HttpStream":
        query = {**asdict(start), "fingerprint": fingerprint, "finish": ",".join(KNOWN_STEPS)}
        return HttpStream(self.endpoint, pipeline_path(self.name) + "/stream", query, allocate)

    def close(self) -> None:
        """Streams own the only connections."""


class HttpStream:
    def __init__(
        self, endpoint: Endpoint, path: str, query: Mapping[str, object], allocate: Allocate
    ) -> None:
        parts = urlsplit(endpoint.url)
        host = parts.netloc.rpartition("@")[2]
        self._endpoint = endpoint
        self._target = f"{parts.path}{path}?{urlencode(query)}"
        self._connection = (
            http.client.HTTPSConnection(host, timeout=CONNECT_TIMEOUT, context=endpoint.tls)
            if endpoint.tls
            else http.client.HTTPConnection(host, timeout=CONNECT_TIMEOUT)
        )
        self._socket: socket.socket | None = None
        self._response: http.client.HTTPResponse | None = None
        self._frames = FrameReader(allocate)
        self._interrupted = False

    def read(self) -> NDArray[np.uint8]:
        try:
            return self._next_payload(self._response or self._connect())
        except FeedlineError:
            raise
        except (OSError, http.client.HTTPException, ValueError) as error:
            if self._response is None:
                raise self._endpoint.unreachable(error) from None
            raise self._cut(type(error).__name__) from None

    def _connect(self) -> http.client.HTTPResponse:
        self._connection.request("GET", self._target, headers=self._endpoint.headers)
        self._socket = self._connection.sock
        self._socket.settimeout(_SILENCE_TIMEOUT)
        self._response = response = self._connection.getresponse()
        if response.status != 200:
            raise self._endpoint.refusal(response.status, response.read(_MAX_PROBLEM_BYTES))
        return response

    def _next_payload(self, response: http.client.HTTPResponse) -> NDArray[np.uint8]:
        while not self._interrupted and (count := response.readinto(self._frames.space())):
            frame = self._frames.advance(count)
            if frame and frame.kind == Kind.BATCH:
                return frame.payload
            if frame and frame.kind == Kind.ERROR:
                raise from_problem(json.loads(frame.payload.tobytes()))
        raise self._cut("it ended with batches still due")

    def _cut(self, how: str) -> UnavailableError:
        return UnavailableError(f"the stream from {self._endpoint.url} was cut ({how})")

    def interrupt(self) -> None:
        self._interrupted = True
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath any TLS layer.

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()
