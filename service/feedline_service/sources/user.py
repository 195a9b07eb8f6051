"""Users' own datasets and generators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any

from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline._specs.user_code import UserSource
from feedline_service import user_code
from feedline_service.failures import BadSampleError
from feedline_service.fields import Fields, Sample
from feedline_service.index import Summary, digest
from feedline_service.rng import Rng
from feedline_service.sources.reader import Reader, Scan
from feedline_service.sources.spool import read_spooled, spool
from feedline_service.values import conform, declare, field_of, layout_of, to_value

_ITEMS_TRIED = 32
_Specs = Mapping[str, FieldSpec]


class UserReader(Reader[UserSource], reads=UserSource):
    @classmethod
    def scan(cls, source: UserSource, scan: Scan) -> Summary:
        made = user_code.load(source._load, source._name)
        if not _is_random_access(made):
            return _spool_items(made, source, scan)
        length = user_code.load(lambda: len(made), f"the length of {source._name}")
        specs, fields = _learn_fields(made, length, source.fields) if length else ({}, {})
        documents = {name: spec._document() for name, spec in specs.items()}
        parameters = {key: value for key, value in source._document().items() if key != "limit"}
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
        dataset = self._dataset
        return _sample_of(
            user_code.call_on_sample(lambda: dataset[sample_id], rng.bits()), self._specs
        )

    def name(self, sample_id: int) -> str:
        return f"item {sample_id} of {self.source._name}"


def _is_random_access(made: Any) -> bool:
    # PyTorch's IterableDataset inherits a __getitem__ that only raises.
    streams = any(base.__name__ == "IterableDataset" for base in type(made).__mro__)
    return hasattr(made, "__len__") and hasattr(made, "__getitem__") and not streams


def _learn_fields(dataset: Any, length: int, declared: _Specs | None) -> tuple[_Specs, Fields]:
    """From the first good item. Lengths of axes stay open, unless they are declared."""
    faults = []
    for number in range(min(length, _ITEMS_TRIED)):
        try:
            item = user_code.call_on_sample(lambda: dataset[number], 0)  # noqa: B023
        except (BadSampleError, OSError) as error:
            faults.append(error)
            continue
        specs, fields = {}, {}
        for name, (spec, member) in _members(item, declared).items():
            field = layout_of(member, field_of(to_value(member)))
            field = declare(replace(field, shape=(None,) * len(field.shape or ())), spec)
            # A dtype is only cast if declared: a first label of 1 must not truncate a later 0.5.
            specs[name], fields[name] = spec, field
        return specs, fields
    raise DataError(
        f"none of the first {len(faults)} items can be read; item 0 failed: {faults[0]}"
    )


def _spool_items(made: Any, source: UserSource, scan: Scan) -> Summary:
    layouts = {}

    def samples() -> Iterator[Sample]:
        items, specs = (
            user_code.load(lambda: iter(made), f"an iterator over {source._name}"),
            source.fields,
        )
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
                    specs = {name: spec for name, (spec, _) in members.items()}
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
    if isinstance(item, Mapping):
        specs = declared or dict.fromkeys(map(str, item), FieldSpec())
        for key in (spec.key or name for name, spec in specs.items()):
            if key not in item:
                raise BadSampleError(f"the item has no key {key!r}; {suggest(key, map(str, item))}")
        return {name: (spec, item[spec.key or name]) for name, spec in specs.items()}
    several = isinstance(item, tuple) or (isinstance(item, list) and len(declared or ()) > 1)
    members = item if several else [item]
    specs = declared or {f"column_{number}": FieldSpec() for number in range(len(members))}
    if len(specs) != len(members):
        raise SpecError(f"fields has {len(specs)} names, but an item has {len(members)} members")
    return {
        name: (spec, member) for (name, spec), member in zip(specs.items(), members, strict=True)
    }


def _sample_of(item: Any, specs: _Specs) -> Sample:
    members = _members(item, specs).items()
    return {name: conform(to_value(member), spec, name) for name, (spec, member) in members}
