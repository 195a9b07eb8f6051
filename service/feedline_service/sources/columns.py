"""Chooses and types the fields of a source whose files have named columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline_service.fields import Field, Fields
from feedline_service.index import Summary, digest
from feedline_service.values import blank_of, conform, declare, is_blank


class Column(NamedTuple):
    """One field, with nothing left open, so that every sample is held to the same type."""

    name: str
    key: str
    field: Field
    spec: FieldSpec

    @classmethod
    def of(cls, name: str, key: str, field: Field) -> "Column":
        types = {"dtype": field.dtype or field.kind, "shape": field.shape}
        return cls(name, key, field, FieldSpec._parse(types))

    def fit(self, value: Any) -> Any:
        if type(value) is str and self.field.kind == "text" and not self.field.shape:
            return value
        if is_blank(value) and self.field.shape and not self.field.shape[0]:
            return blank_of(self.field)
        return conform(value, self.spec, self.name)


def choose(stored: Fields, declared: Mapping[str, FieldSpec], lacking: str) -> list[Column]:
    """`lacking` begins the complaint about a key that is not stored."""
    columns = []
    for name, spec in declared.items():
        if (key := spec.key or name) not in stored:
            raise SpecError(f"{lacking} {key!r}; {suggest(key, stored)}")
        columns.append(Column.of(name, key, declare(stored[key], spec)))
    return columns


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


def with_columns(found: Summary, columns: list[Column], **about: Any) -> Summary:
    """A summary that `columns_of` can read."""
    if not columns:
        raise SpecError("; ".join(["it has no fields", *about.get("warnings", ())]))
    keys = {column.name: column.key for column in columns}
    types = [[c.name, c.key, c.field.dtype or c.field.kind, c.field.shape] for c in columns]
    return Summary(
        found.samples,
        {column.name: column.field for column in columns},
        digest([found.content, types]),
        {name: fact for name, fact in about.items() if fact},
        found.private | {"keys": keys},
        found.watched,
    )


def columns_of(summary: Summary) -> dict[str, Column]:
    keys = summary.private["keys"]
    return {name: Column.of(name, keys[name], field) for name, field in summary.fields.items()}
