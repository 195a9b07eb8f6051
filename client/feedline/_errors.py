"""The error tree, and its form on the wire (RFC 9457 problem details)."""

from collections.abc import Mapping
from typing import Any, ClassVar

_TYPE_PREFIX = "urn:feedline:"


class FeedlineError(Exception):
    """The base of every error that Feedline raises."""

    _slug: ClassVar[str] = "failure"
    _status: ClassVar[int] = 500


class SpecError(FeedlineError, ValueError):
    """A pipeline cannot work as written."""

    _slug, _status = "bad-spec", 422


class UsageError(FeedlineError, ValueError):
    """A call or request has an impossible argument, or came at the wrong time."""

    _slug, _status = "bad-request", 400


class StateError(FeedlineError, ValueError):
    """A saved state does not fit this loader."""

    _slug, _status = "bad-state", 400


class NotFoundError(FeedlineError):
    """There is no such pipeline or step."""

    _slug, _status = "not-found", 404


class ConflictError(FeedlineError):
    """The name holds another pipeline, or another version of it."""

    _slug, _status = "conflict", 409


class AccessError(FeedlineError):
    """The server refused this caller."""

    _slug, _status = "access-denied", 403


class DataError(FeedlineError):
    """A file or sample cannot be used. The message names it."""

    _slug, _status = "bad-data", 422


class UnavailableError(FeedlineError, ConnectionError):
    """The server cannot be reached or cannot serve now. Trying again may work."""

    _slug, _status = "unavailable", 503
    _retry_after = 0.0
    """The seconds that the server asked the caller to wait."""


_BY_TYPE = {_TYPE_PREFIX + kind._slug: kind for kind in FeedlineError.__subclasses__()}


def to_problem(error: FeedlineError, status: int | None = None) -> dict[str, Any]:
    return {
        "type": _TYPE_PREFIX + error._slug,
        "title": error._slug.replace("-", " ").capitalize(),
        "status": status or error._status,
        "detail": str(error),
    }


def from_problem(problem: Mapping[str, Any]) -> FeedlineError:
    return _BY_TYPE.get(problem["type"], FeedlineError)(problem["detail"])
