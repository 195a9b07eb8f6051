"""What the sources with named columns share: choosing fields, typing them, reading one alone."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline_service.core.digests import digest
from feedline_service.core.extents import Extent
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kind import Kind
from feedline_service.fields.kinds.nested import LIST, Items
from feedline_service.fields.kinds.stretches import SEGMENT
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import blank_of, conform, is_blank
from feedline_service.media.audio.segment import Segment
from feedline_service.sources.reader import SourceT
from feedline_service.sources.spans import SpannedReader
from feedline_service.storage.index import Summary
from feedline_service.storage.roots import reading

TEXTS = Field(TEXT, shape=(None,))
"""The one type that may hold nulls, as the contents of a chat's messages do."""
WHOLE_RECORD = "feedline.record"
"""The key under which a table gives all of a row, as JSON text."""
_PLAIN_TYPES: dict[Kind | None, tuple[type, ...]] = {
    TEXT: (str,),
    BYTES: (bytes, Extent),
    SEGMENT: (Segment,),
}
_READS_AT_ONCE, _VALUES_AT_ONCE = 32, 1024


class Column(NamedTuple):
    name: str
    key: str
    field: Field
    how: Any = None
    """What its reader needs to find and parse it, as plain data."""


def wanted(
    declared: Mapping[str, FieldSpec] | None, keys: Iterable[str], aliases: Mapping[str, str]
) -> Iterator[tuple[str, str, FieldSpec]]:
    """Each field's name, key and declaration. With none declared, each of `keys` is a field.

    `aliases` gives the keys that names such as `image` and `label` stand for.
    """
    if declared is None:
        names = {key: name for name, key in aliases.items()}
        declared = {names.get(key, key): FieldSpec() for key in keys if _can_name_a_field(key)}
    for name, spec in declared.items():
        yield name, aliases.get(spec.key or name, spec.key or name), spec


def _can_name_a_field(key: str) -> bool:
    return bool(key) and not key.startswith(("feedline.", "__"))


def no_such_key(lacking: str, key: str, keys: Iterable[str]) -> SpecError:
    return SpecError(f"{lacking} {key!r}; {suggest(key, keys)}")


def usual(counts: Mapping[str, int], samples: int) -> tuple[list[str], list[str]]:
    """The keys that make fields unasked, and a warning about the rest.

    A key that most samples lack is an optional one. Taking it would make all of those bad.
    """
    rare = [key for key, count in counts.items() if count * 2 < samples]
    warning = (
        f"left out, since most samples have no usable value: {', '.join(rare[:20])}; "
        "name what you need in fields"
    )
    return [key for key in counts if key not in rare], [warning] if rare else []


def check_guess(
    value: Any, name: str, field: Field, declared: Mapping[str, FieldSpec] | None
) -> None:
    """A dtype that nobody asked for may not change a number, but for a float's last digits."""
    if not (isinstance(value, np.ndarray) and field.dtype) or value.dtype == field.dtype:
        return
    is_asked_for = declared and (declared[name].dtype or declared[name].format)
    if is_asked_for or value.dtype.kind == np.dtype(field.dtype).kind == "f":
        return
    with np.errstate(invalid="ignore", over="ignore"):
        cast = value.astype(field.dtype)
        changed = (cast != value) | (cast.astype(value.dtype) != value)
    if changed.any():
        raise BadSampleError(
            f"{name!r} holds {value[changed][0]}, which does not fit {field.dtype}, the type that "
            "other samples gave it; declare a dtype that fits all"
        )


def with_columns(found: Summary, columns: list[Column], content: object, **about: Any) -> Summary:
    """A summary that a ColumnReader can read by."""
    if not columns:
        raise SpecError("; ".join(["it has no fields", *about.get("warnings", ())]))
    types = [[c.name, c.key, c.field.type_name, c.field.shape] for c in columns]
    return Summary(
        found.samples,
        {column.name: column.field for column in columns},
        digest([content, types]),
        {name: fact for name, fact in about.items() if fact},
        found.private | {"columns": [[column.name, column.key, column.how] for column in columns]},
        found.watched,
    )


class ColumnReader(SpannedReader[SourceT]):
    @abstractmethod
    def values(self, sample_id: int, columns: list[Column]) -> Iterable[Any]:
        """As they are stored, before they are held to the fields' types."""

    def meant(self, sample_id: int, columns: list[Column]) -> Iterable[Any]:
        """What the stored values stand for: themselves, unless they name files or classes."""
        return self.values(sample_id, columns)

    @cached_property
    def columns(self) -> list[Column]:
        summary = self.index.summary
        return [
            Column(name, key, summary.fields[name], how)
            for name, key, how in summary.private["columns"]
        ]

    @cached_property
    def _types(self) -> dict[str, FieldSpec]:
        declared = getattr(self.source, "fields", None) or {}
        formats = {name: spec.format for name, spec in declared.items()}
        return {
            name: FieldSpec._parse(
                {"dtype": field.type_name, "shape": field.shape, "format": formats.get(name)}
            )
            for name, field in self.index.summary.fields.items()
            if field.kind not in (LIST, SEGMENT)
        }

    def read(self, sample_id: int, rng: Rng) -> Sample:
        return self._read(sample_id, self.columns)

    def indexed_values(self, field: str) -> Iterable[Any]:
        alone = [column for column in self.columns if column.name == field]

        def value(sample_id: int) -> Any:
            try:
                return self._read(sample_id, alone)[field]
            except BadSampleError:
                return None
            except (OSError, ChangedDataError):
                with reading(self.name(sample_id)):
                    raise

        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            spread: Any = threads.map if self.is_remote else map
            for start in range(0, len(self), _VALUES_AT_ONCE):
                yield from spread(value, range(len(self))[start : start + _VALUES_AT_ONCE])

    def _read(self, sample_id: int, columns: list[Column]) -> Sample:
        sample = {}
        for (name, _, field, _), value in zip(columns, self.meant(sample_id, columns), strict=True):
            is_plain = not field.shape and isinstance(value, _PLAIN_TYPES.get(field.kind, ()))
            if is_plain or type(value) is Items:  # A reader that gives Items has checked them.
                sample[name] = value
            elif is_blank(value) and field.shape and not field.shape[0]:
                sample[name] = blank_of(field)
            else:
                sample[name] = conform(value, self._types[name], name)
        return sample
