"""The ways in which one sample can fail. Each gets different treatment."""


class BadSampleError(Exception):
    """The data is bad and will fail the same way every time, so it may be skipped."""

    def __init__(self, reason: str, op: str | None = None) -> None:
        super().__init__(reason)
        self.op = op


class ChangedDataError(Exception):
    """The data is no longer what was indexed. Never skipped: that would change the run."""
