"""Warnings that only running a sample can give. They reach the trainer with its batches."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_kept: ContextVar[set[str]] = ContextVar("doubts")


def doubt(warning: str) -> None:
    """Its words must not vary with the sample, so that each is given once."""
    _kept.get(set()).add(warning)


@contextlib.contextmanager
def doubts_kept_in(warnings: set[str]) -> Iterator[None]:
    token = _kept.set(warnings)
    try:
        yield
    finally:
        _kept.reset(token)
