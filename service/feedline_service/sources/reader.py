"""What every source does: scan once into an index, then read any sample by its id."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from feedline._specs.source import Source
from feedline_service.fields import Sample
from feedline_service.index import Index, IndexWriter, Summary
from feedline_service.limits import Limits
from feedline_service.rng import Rng
from feedline_service.roots import Roots

SourceT = TypeVar("SourceT", bound=Source)


@dataclass(frozen=True)
class Site:
    """What the operator allows."""

    roots: Roots
    limits: Limits


@dataclass(frozen=True)
class Scan:
    site: Site
    index: IndexWriter
    report: Callable[[int], None]
    """Takes the number of samples found so far."""


class Reader(ABC, Generic[SourceT]):
    """The server makes one too, for names, so making one must be quick and run no user's code."""

    _by_source: ClassVar[dict[str, type["Reader[Any]"]]] = {}

    def __init_subclass__(cls, reads: type[Source] | None = None) -> None:
        if reads:
            cls._by_source[reads._name] = cls

    @staticmethod
    def class_for(source: Source) -> type["Reader[Any]"]:
        return Reader._by_source[source._name]

    def __init__(self, source: SourceT, index: Index, site: Site) -> None:
        self.source, self.index, self.site = source, index, site

    @classmethod
    @abstractmethod
    def scan(cls, source: SourceT, scan: Scan) -> Summary: ...

    @abstractmethod
    def read(self, sample_id: int, rng: Rng) -> Sample: ...

    @abstractmethod
    def name(self, sample_id: int) -> str:
        """How a person would find the sample."""
