"""Users' own datasets and generators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice
from pathlib import PurePath
from typing import Any

from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline._specs.user_code import UserSource
from feedline_service.core import user_code
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.collation import AS_A_LIST
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kind import kind_of
from feedline_service.fields.kinds.nested import LIST, Nested
from feedline_service.fields.values import (
    blank_of,
    conform,
    declare,
    field_of,
    is_blank,
    layout_of,
    to_value,
)
from feedline_service.sources.python.spool import read_spooled, spool
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.index import Summary

_ITEMS_TRIED = 32
_OPEN = Field(None, shape=None)
_Specs = Mapping[str, FieldSpec]


class UserReader(Reader[UserSource], reads=UserSource):
    runs_user_code = True
    is_remote = False  # A parameter named path is the user's own affair.

    @classmethod
    def scan(cls, source: UserSource, scan: Scan) -> Summary:
        made = user_code.load(source._load, source._name)
        if not _is_random_access(made):
            return _spool_items(made, source, scan)
        length = user_code.load(lambda: len(made), f"the length of {source._name}")
        specs, fields = _learn_fields(made, length, source.fields) if length else ({}, {})
        documents = {name: spec._document() for name, spec in specs.items()}
        # Where the data is mounted is no part of what it is.
        paths = (name for name, value in source._as_written() if isinstance(value, PurePath))
        aside = {"limit", *paths}
        parameters = {key: value for key, value in source._document().items() if key not in aside}
        return Summary(length, fields, digest([parameters, length]), private={"fields": documents})

    @cached_property
    def _specs(self) -> _Specs | None:
        stored = self.index.summary.private.get("fields")
        return stored and {name: FieldSpec._parse(document) for name, document in stored.items()}

    @cached_property
    def _dataset(self) -> Any:
        return user_code.load(self.source._load, self.source._name)

    def prepare(self) -> None:
        if self._specs and len(self._dataset) != self.index.summary.samples:
            raise DataError(
                f"{self.source._name} had {self.index.summary.samples:,} samples when indexed and "
                f"has {len(self._dataset):,} now; put the pipeline again with replace"
            )

    def read(self, sample_id: int, rng: Rng) -> Sample:
        if not self._specs:
            return read_spooled(self.index, sample_id)
        dataset, fields = self._dataset, self.index.summary.fields
        seed = rng.bits() if self.source._is_random() else 0
        item = user_code.call_on_sample(lambda: dataset[sample_id], seed)
        sample = _sample_of(item, self._specs)
        return {name: _fitted(value, fields[name], name) for name, value in sample.items()}

    def stamp(self, sample_id: int) -> int | None:
        return None if self._specs and self.source._is_random() else 0

    def name(self, sample_id: int) -> str:
        return f"item {sample_id} of {self.source._name}"


def _is_random_access(made: Any) -> bool:
    # PyTorch's IterableDataset inherits a __getitem__ that only raises.
    streams = any(base.__name__ == "IterableDataset" for base in type(made).__mro__)
    return hasattr(made, "__len__") and hasattr(made, "__getitem__") and not streams


def _learn_fields(dataset: Any, length: int, declared: _Specs | None) -> tuple[_Specs, Fields]:
    """From the first good items. Lengths of axes stay open, unless they are declared."""
    faults = []
    specs: _Specs = {}
    fields: Fields = {}
    for number in range(min(length, _ITEMS_TRIED)):
        try:
            item = user_code.call_on_sample(lambda: dataset[number], 0)  # noqa: B023
        except (BadSampleError, OSError) as error:
            faults.append(error)
            continue
        for name, (spec, member) in _members(item, specs or declared).items():
            if fields.get(name, _OPEN).kind is None:
                value = _value_of(member, spec, name)
                field = _OPEN if is_blank(value) else layout_of(member, field_of(value))
                shape = field.shape and (None,) * len(field.shape)
                fields[name] = declare(replace(field, shape=shape), spec)
        specs = specs or {name: spec for name, (spec, _) in _members(item, declared).items()}
        if all(field.kind for field in fields.values()):
            break
    if not fields:
        raise DataError(f"none of the first {len(faults)} items can be read; item 0: {faults[0]}")
    return _with_lists(specs, fields), fields


def _with_lists(specs: _Specs, fields: Fields) -> _Specs:
    """What began as a list stays one, even where its arrays happen to have one shape."""
    return {
        name: spec.model_copy(update={"kind": "list"}) if fields[name].kind is LIST else spec
        for name, spec in specs.items()
    }


def _fitted(value: Any, field: Field, name: str) -> Any:
    if is_blank(value):
        return blank_of(field)
    kinds = field.kind, kind_of(value)
    if field.kind and kinds[0] is not kinds[1] and any(isinstance(k, Nested) for k in kinds):
        hint = f"; {AS_A_LIST} in fields" * (kinds[1] is LIST)
        raise SpecError(f"the field {name!r} is a {kinds[1]} here, but {kinds[0]} at first{hint}")
    return value


def _value_of(member: Any, spec: FieldSpec, name: str) -> Any:
    try:
        return to_value(member, spec)
    except SpecError as error:
        raise SpecError(f"the field {name!r}: {error}; pick others with fields") from None


def _spool_items(made: Any, source: UserSource, scan: Scan) -> Summary:
    layouts = {}

    def samples() -> Iterator[Sample]:
        items = user_code.load(lambda: iter(made), f"an iterator over {source._name}")
        specs: _Specs | None = source.fields
        for number in count():
            try:
                item = next(items)
            except StopIteration:
                return
            except Exception:
                raise DataError(
                    f"{source._name} failed at item {number}:\n{user_code.trace()}"
                ) from None
            try:
                if not number:
                    layouts.update(members := _members(item, specs))
                    first = {name: spec for name, (spec, _) in members.items()}
                    found = {n: field_of(v) for n, v in _sample_of(item, first).items()}
                    specs = _with_lists(first, found)
                yield _sample_of(item, specs or {})
            except BadSampleError as error:
                raise DataError(f"item {number} of {source._name}: {error}") from None

    found = spool(islice(samples(), source.limit), scan)
    fields = {
        name: declare(layout_of(member, found.fields[name]), spec)
        for name, (spec, member) in layouts.items()
    }
    return replace(found, fields=fields)


def _members(item: Any, declared: _Specs | None) -> dict[str, tuple[FieldSpec, Any]]:
    """A dict's members go by key, a tuple's by position, and anything else is one field."""
    if hasattr(item, "_asdict") and not declared:
        item = item._asdict()
    # A list is a row of numbers, unless its members differ in type or fields says otherwise.
    several = isinstance(item, tuple) or (
        isinstance(item, list) and max(len(declared or ()), len(set(map(type, item)))) > 1
    )
    if several and any(isinstance(member, Mapping) for member in item):
        item = _flattened(item, declared)
    if isinstance(item, Mapping):
        specs = declared or dict.fromkeys(map(str, item), FieldSpec())
        for key in (spec.key or name for name, spec in specs.items()):
            if key not in item:
                raise BadSampleError(f"the item has no key {key!r}; {suggest(key, map(str, item))}")
        return {name: (spec, item[spec.key or name]) for name, spec in specs.items()}
    members = item if several else [item]
    specs = declared or {f"column_{number}": FieldSpec() for number in range(len(members))}
    if len(specs) != len(members):
        raise SpecError(f"fields has {len(specs)} names, but an item has {len(members)} members")
    return {
        name: (spec, member) for (name, spec), member in zip(specs.items(), members, strict=True)
    }


def _flattened(item: Any, declared: _Specs | None) -> dict[str, Any]:
    """For (image, target): the dicts keep their keys, and the names left over go to the rest."""
    keyed = {
        key: value for each in item if isinstance(each, Mapping) for key, value in each.items()
    }
    rest = [each for each in item if not isinstance(each, Mapping)]
    wanted = (spec.key or name for name, spec in (declared or {}).items())
    names = chain((name for name in wanted if name not in keyed), map("column_{}".format, count()))
    return dict(zip(names, rest, strict=False)) | keyed


def _sample_of(item: Any, specs: _Specs) -> Sample:
    members = _members(item, specs).items()
    return {
        name: conform(_value_of(member, spec, name), spec, name) for name, (spec, member) in members
    }
