"""What a source's spec says of its samples, and its index's `content` does not.

That digest must stay as released checkpoints have it, so these go beside it in the fingerprint.
"""

from typing import Any

from feedline._specs.source import Source
from feedline._specs.sources.composite import Composite
from feedline_service.core.digests import digest
from feedline_service.sources.columnar.columns import ColumnReader
from feedline_service.sources.reader import Reader, reader_class

_OF_A_JOIN = ("fields", "origin")
_IN_CONTENT = ("key", "dtype", "shape")


def checksum_of(reader: Reader[Any]) -> str | None:
    """An earlier release's index keeps the fingerprint that loaders know it by."""
    declared = None if reader.index.summary.is_earlier else declarations_of(reader.source)
    return digest([reader.checksum, declared]) if declared else reader.checksum


def declarations_of(source: Source) -> dict[str, Any]:
    """Such as a field's role or its boxes' format. It is empty for most sources."""
    own: dict[str, Any] = {}
    parts: dict[str, dict[str, Any]] = {}
    if isinstance(source, Composite):
        own = {key: value for key, value in source._document().items() if key in _OF_A_JOIN}
        members = enumerate(source._members().values())
        parts = {str(number): declarations_of(member) for number, member in members}
    elif issubclass(reader_class(source), ColumnReader):
        for name, field in (getattr(source, "fields", None) or {}).items():
            declared = field._document().items()
            parts[name] = {key: value for key, value in declared if key not in _IN_CONTENT}
    return own | {name: part for name, part in parts.items() if part}
