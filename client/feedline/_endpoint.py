"""One server's address and credentials, and the control calls made to it."""

import json
import ssl
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from feedline._errors import (
    FeedlineError,
    UnavailableError,
    UsageError,
    from_problem,
)

CONNECT_TIMEOUT = 5.0
_ANSWER_TIMEOUT = 30.0


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise UsageError(f"{self.url!r} is not a server's URL; write it as http://host:8750")

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def tls(self) -> ssl.SSLContext | None:
        return _default_tls() if urlsplit(self.url).scheme == "https" else None

    def call(self, method: str, path: str, **request: Any) -> Any:
        # A connection for each call: they are rare, and nothing is left to close, pickle or fork.
        # Proxy variables are ignored, as they are for streams, so that both take one route.
        try:
            response = httpx.request(
                method,
                self.url + path,
                headers=self.headers,
                timeout=httpx.Timeout(_ANSWER_TIMEOUT, connect=CONNECT_TIMEOUT),
                verify=self.tls or False,  # Plain HTTP need not load certificates.
                trust_env=False,
                **request,
            )
        except httpx.RequestError as error:
            raise self.unreachable(error) from None
        if not response.is_success:
            raise self.refusal(response.status_code, response.content)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise self.refusal(response.status_code, response.content) from None

    def unreachable(self, cause: Exception) -> UnavailableError:
        reason = str(cause) or type(cause).__name__
        return UnavailableError(f"cannot reach {self.url} ({reason}); is `feedline serve` running?")

    def refusal(self, status: int, body: bytes) -> FeedlineError:
        try:
            return from_problem(json.loads(body))
        except (ValueError, KeyError, TypeError):
            if status in (429, 502, 503, 504):
                return UnavailableError(f"{self.url} answered HTTP {status}")
            return FeedlineError(f"{self.url} answered HTTP {status}, and not as Feedline does")


def pipeline_path(name: str) -> str:
    if "/" in name or not name.strip("."):
        raise UsageError(f"{name!r} cannot be a pipeline's name")
    return "/v1/pipelines/" + quote(name, safe="")


@cache
def _default_tls() -> ssl.SSLContext:
    return ssl.create_default_context()
