"""The base of all sources."""

from typing import Any, ClassVar

from pydantic import Field

from feedline._specs.base import NamedSpec
from feedline._specs.values import Count


class Source(NamedSpec):
    """Where a pipeline's samples come from. `limit` keeps only the first so many."""

    _key: ClassVar[str] = "type"
    _noun: ClassVar[str] = "source"
    _family: ClassVar[dict[str, type[Any]]] = {}

    limit: Count | None = Field(default=None, kw_only=True)
