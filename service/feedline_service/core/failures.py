"""The ways in which one sample can fail. Each gets different treatment."""

from feedline._errors import FeedlineError, UnavailableError


class BadSampleError(Exception):
    """The data is bad and will fail the same way every time, so it may be skipped."""

    def __init__(self, reason: str, op: str | None = None) -> None:
        super().__init__(reason)
        self.op = op


class ChangedDataError(Exception):
    """The data is no longer what was indexed. Never skipped: that would change the run."""


class OutageError(FeedlineError):
    """The object store is away. Never skipped: the loader asks again.

    It leaves its process as an UnavailableError. That is an OSError, which readers and libraries
    on the way would blame on the file.
    """

    _slug, _status = UnavailableError._slug, UnavailableError._status
