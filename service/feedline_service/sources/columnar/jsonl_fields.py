"""The fields of JSON Lines: the first lines propose them, and all settle what those leave open."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from feedline._specs.field_spec import FieldSpec
from feedline._specs.sources.columnar import Tables
from feedline_service.core.ledger import Ledger
from feedline_service.fields.field import OPEN, Field
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar.columns import (
    TEXTS,
    WHOLE_RECORD,
    Column,
    no_such_key,
    usual,
    wanted,
)
from feedline_service.sources.columnar.json_survey import Survey, Values, keys_in, stored_type
from feedline_service.sources.columnar.json_values import pick, wish_of

_MOST_KEYS, _KEYS_NAMED = 1000, 20
_PATH = re.compile(r".{0,250}[^\s.]\.[A-Za-z]\w{1,4}")
_AS_IT_IS = " (kind: list keeps a list as it is)"
_TYPED_BY_ALL = "JSON Lines are typed by all of their lines"


class Census:
    def __init__(self, source: Tables, first: list[dict[str, Any]], ledger: Ledger) -> None:
        self._declared, self._first_objects, self._ledger = source.fields, first, ledger
        survey = Survey(first)
        asked = {name: spec.key or name for name, spec in (source.fields or {}).items()}
        self._first = {key: survey.look_at(key) for key in asked.values() or survey.keys}
        counts = {key: values.count for key, values in self._first.items()}
        self._usual = usual(counts, len(first))[0]
        self._keys, self._objects = dict.fromkeys(survey.keys), 0
        self._all = {
            key: Values(key, "nulls")
            for _, key, spec in wanted(source.fields, survey.keys, {})
            if key != WHOLE_RECORD and self._is_open(key, spec)
        }

    def _is_open(self, key: str, spec: FieldSpec) -> bool:
        """Whether a later line could change what is made of it."""
        if not (self._declared or key in self._usual):
            return all(isinstance(_found(each, key), list) for each in self._first_objects)
        if spec.kind or not (found := self._first[key].field):
            return not (spec.kind and self._first[key].is_present)
        return found == TEXTS or not (spec.dtype or found.dtype in (None, "float64"))

    @property
    def needs_all(self) -> bool:
        return bool(self._all) or not self._declared

    def add(self, document: dict[str, Any], times: int = 1) -> None:
        self._objects += times
        for values in self._all.values():
            values.add(document, times)
        if not self._declared and len(self._keys) < _MOST_KEYS:
            self._keys |= dict.fromkeys(keys_in(document, members=None))

    def columns(self) -> list[Column]:
        keys = [key for key in self._first if key in self._usual or self._is_list_in_all(key)]
        if not self._declared and keys != self._usual:
            self._ledger.corrected(_TYPED_BY_ALL)
        return [self._column(*each) for each in wanted(self._declared, keys, {})]

    def _is_list_in_all(self, key: str) -> bool:
        """Such a key makes no line bad, so it is a field even if the first lines show no type."""
        if not ((values := self._all.get(key)) and (field := values.field) and field.shape):
            return False
        return values.count == self._objects and (field == TEXTS or not values.has_nulls)

    def _column(self, name: str, key: str, spec: FieldSpec) -> Column:
        if key == WHOLE_RECORD:
            return Column(name, key, Field(TEXT))
        first = self._first[key]
        every = self._all.get(key, first)
        if not (first.is_present or every.is_present):
            raise no_such_key("the lines have no key", key, self._keys)
        if spec.kind == "list":
            return Column(name, key, declare(OPEN, spec), "list")
        field = declare(stored_type(key, _settled(first, every, spec), spec, _AS_IT_IS), spec)
        was_read = first.field or (first.is_present and spec.dtype)
        if was_read and field != declare(stored_type(key, first.field, spec), spec):
            self._ledger.corrected(_TYPED_BY_ALL)
        if every.has_nulls and field == TEXTS:
            self._ledger.corrected("a list of texts in JSON Lines may hold nulls")
            return Column(name, key, field, "nulls")
        return Column(name, key, field, wish_of(spec, field))

    def warnings(self, columns: list[Column]) -> Iterator[str]:
        taken = [column.key for column in columns]
        # Where an object is null or its list is empty, the key above a field's is innermost.
        lost = [k for k in self._keys if not any(f"{each}.".startswith(f"{k}.") for each in taken)]
        if lost and not self._declared:
            yield (
                "left out, since many lines or list members have no usable value: "
                f"{', '.join(lost[:_KEYS_NAMED])}{', ...' * (len(lost) > _KEYS_NAMED)}; "
                f"name what you need in fields{_AS_IT_IS}"
            )
        for name, key, field, _ in columns:
            is_guessed = not (self._declared and self._declared[name].dtype)
            values = self._all.get(key, self._first[key])
            if is_guessed and field.dtype == "float64" and values.has_long_integers:
                yield f"{key!r} is float64, which rounds its longest integers; declare its dtype"
            if field.type_name == "bytes" and (path := self._path_under(key)):
                yield (
                    f"{key!r} holds what look like paths, such as {path!r}, and dtype: bytes gives "
                    "that text, not the file; to read the file, declare dtype: file"
                )

    def _path_under(self, key: str) -> str | None:
        """One of its first texts, if most of them look like paths."""
        found = (_found(each, key) for each in self._first_objects)
        values = (each[0] if isinstance(each, list) and each else each for each in found)
        texts = [each for each in values if isinstance(each, str) and each]
        paths = list(filter(_PATH.fullmatch, texts))
        return paths[0] if len(paths) * 2 > len(texts) else None


def _settled(first: Values, every: Values, spec: FieldSpec) -> Field | None:
    """The first lines' type holds unless it cannot take a later value, and a wider one can."""
    found, wider = first.field, every.field
    if not found:
        return None if spec.dtype == "text" and first.is_present else wider
    if not (wider and wider.dtype and found.dtype and wider.shape == found.shape):
        return found
    if found.dtype == "bool":
        return wider
    is_float = every.has_fractions and not every.has_long_integers
    return replace(found, dtype="float64") if is_float else found


def _found(document: dict[str, Any], key: str) -> Any:
    try:
        return pick(document, key, fills=True)
    except (KeyError, RecursionError):
        return None
