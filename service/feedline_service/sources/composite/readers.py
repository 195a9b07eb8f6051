"""Sources of sources. Each lays its members end to end, and may pick among or weight them."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, compress, islice
from typing import Any, TypeVar

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.explain import Place, misplaced, parts_of, spell
from feedline._specs.source import Source
from feedline._specs.sources.composite import MAX_EPOCH, Composite, Joined
from feedline._specs.user_code import UserSource
from feedline._wire.tensors import Array
from feedline.sources import Balanced, Concat, Filter, Mix, Split
from feedline_service.core.digests import digest
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.order.quotas import Quotas, apportion
from feedline_service.sources.composite.filtering import meeting
from feedline_service.sources.composite.joining import (
    Classes,
    Relabelling,
    joint_classes,
    joint_fields,
    label_field,
    origins_of,
)
from feedline_service.sources.composite.splitting import part_of
from feedline_service.sources.field_values import FieldValues, read_value
from feedline_service.sources.reader import Reader, Scan, open_source, scan_source
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.site import Site

CompositeT = TypeVar("CompositeT", bound=Composite)
_Members = Sequence[Reader[Any]]
_ABOUT_LABELS = ("category_ids", "keypoints")


@dataclass(frozen=True)
class _Layout:
    """What a composite makes of its members."""

    fields: Fields
    classes: Classes
    quotas: Quotas | None
    picked: Array | None = None
    """The samples that it keeps, in ascending order, if not all."""
    origin: str | None = None
    relabellings: Sequence[Relabelling] = ()
    warnings: Sequence[str] = ()
    per_epoch: Sequence[int] = ()
    """Each member's count, where that was asked for."""


class _CompositeReader(Reader[CompositeT]):
    def __init__(self, source: CompositeT, index: Index, site: Site) -> None:
        super().__init__(source, index, site)
        self._members = [
            open_source(member, index.member(number), site)
            for number, member in enumerate(source._members().values())
        ]
        self._starts = [0, *accumulate(map(len, self._members))]
        self._picked = index.get("picked")
        private = index.summary.private
        self._origin: str | None = private["origin"]
        self._relabellings = [dict(pairs) for pairs in private["relabellings"]]
        self.quotas = Quotas.stored_in(index)

    @classmethod
    @abstractmethod
    def _lay_out(cls, source: CompositeT, members: _Members, scan: Scan) -> _Layout: ...

    @classmethod
    def scan(cls, source: CompositeT, scan: Scan) -> Summary:
        members: list[Reader[Any]] = []
        indexes = []
        for place, member in source._members().items():
            reader, index = _scan_member(member, place, members, scan)
            members.append(reader)
            indexes.append(index)
        layout = cls._lay_out(source, members, scan)
        if layout.picked is not None:
            scan.index.extend("picked", layout.picked)
        if quotas := layout.quotas:
            if not 0 < quotas.epoch_length <= MAX_EPOCH:
                raise SpecError(f"an epoch would have {quotas.epoch_length:,} samples")
            if source.limit and source.limit < quotas.epoch_length:
                quotas, layout = quotas.scaled(source.limit), replace(layout, per_epoch=())
            quotas.store(scan.index)
        summaries = [member.index.summary for member in members]
        origins = {layout.origin, *chain.from_iterable(map(origins_of, summaries))}
        content = [
            [[member.index.summary.content, len(member)] for member in members],
            scan.index.digest_of_all(),
            layout.relabellings,
        ]
        return Summary(
            sum(map(len, members)) if layout.picked is None else len(layout.picked),
            layout.fields,
            digest(content),
            _about(source, members, layout),
            {
                "members": indexes,  # So that this index's name stands for theirs too.
                "origin": layout.origin,
                "relabellings": layout.relabellings,
                "feedline.origins": [name for name in layout.fields if name in origins],
            },
            [place for summary in summaries for place in summary.watched],
        )

    def __len__(self) -> int:
        return self.index.summary.samples if self.quotas else super().__len__()

    @cached_property
    def is_remote(self) -> bool:
        # Users' code draws from global generators, so it must not run on the reading threads.
        return any(member.is_remote for member in self._members) and not _runs_code(self.source)

    def prepare(self) -> None:
        for member in self._members:
            member.prepare()

    def _find(self, sample_id: int) -> tuple[int, int]:
        """A member's number, and the sample's id in it."""
        place = sample_id if self._picked is None else int(self._picked[sample_id])
        number = bisect_right(self._starts, place) - 1
        return number, place - self._starts[number]

    def read(self, sample_id: int, rng: Rng) -> Sample:
        number, inner_id = self._find(sample_id)
        sample = self._members[number].read(inner_id, rng)
        if self._origin:
            sample[self._origin] = np.array(number, np.int64)
        return {name: self._joint(sample[name], name, number) for name in self.index.summary.fields}

    @cached_property
    def slice_types(self) -> dict[str, str] | None:
        theirs = [types for member in self._members if (types := member.slice_types)]
        fields = self.index.summary.fields
        is_uneven = any(None in (field.shape or ()) for field in fields.values())
        if len(theirs) < len(self._members) or is_uneven or self._relabellings:
            return None
        return {
            name: np.result_type(*(types.get(name, "int64") for types in theirs)).name
            for name in fields
        }

    def read_stack(self, ids: Sequence[int]) -> Sample:
        places = np.asarray(ids) if self._picked is None else self._picked[ids]
        numbers = np.searchsorted(self._starts, places, side="right") - 1
        fields, types = self.index.summary.fields, self.slice_types or {}
        shapes: dict[str, Any] = {name: (len(ids), *(fields[name].shape or ())) for name in types}
        stack = {name: np.empty(shapes[name], dtype) for name, dtype in types.items()}
        for number in set(numbers.tolist()):
            here = numbers == number
            part = self._members[number].read_stack((places[here] - self._starts[number]).tolist())
            for name, values in stack.items():
                values[here] = number if name == self._origin else part[name]
        return stack

    def _joint(self, value: Any, name: str, number: int) -> Any:
        """A member's value, with the type and labels that all share."""
        fields = self.index.summary.fields
        if not (dtype := fields[name].dtype) or not isinstance(value, np.ndarray | np.generic):
            return value
        if self._relabellings and name == label_field(fields):
            becomes = self._relabellings[number]
            labels = [becomes.get(label, label) for label in value.ravel().tolist()]
            return np.array(labels, dtype).reshape(value.shape)
        return np.asarray(value, dtype)

    def name(self, sample_id: int) -> str:
        number, inner_id = self._find(sample_id)
        member = self._members[number]
        name = member.name(inner_id)
        is_plain = len(self._members) == 1 or getattr(member.source, "path", None)
        return name if is_plain else f"{name} (sources[{number}])"

    def stamp(self, sample_id: int) -> int | None:
        number, inner_id = self._find(sample_id)
        return self._members[number].stamp(inner_id)

    def indexed_measures(self, by: str) -> Array | None:
        parts = []
        for member in self._members:
            if (measures := member.indexed_measures(by)) is None:
                return None
            parts.append(measures[: len(member)])
        return self._pick(np.concatenate(parts))

    def indexed_values(self, field: str) -> Iterable[Any] | None:
        if field == self._origin:
            return self._pick(np.repeat(np.arange(len(self._members)), np.diff(self._starts)))
        known: list[Any] = [member.indexed_values(field) for member in self._members]
        if all(values is None for values in known):
            return None
        if self.index.summary.fields[field].shape == () and all(
            isinstance(values, np.ndarray) and values.dtype.kind in "biuf" for values in known
        ):
            parts = [
                self._joint(known[number][: len(member)], field, number)
                for number, member in enumerate(self._members)
            ]
            return self._pick(np.concatenate(parts))
        values = chain.from_iterable(map(partial(self._values_of, field), range(len(known)), known))
        if self._picked is None:
            return values
        marks = np.zeros(self._starts[-1], bool)
        marks[self._picked] = True
        return compress(values, marks)

    def _values_of(self, field: str, number: int, known: Iterable[Any] | None) -> Iterator[Any]:
        member = self._members[number]
        if known is None:
            known = map(partial(read_value, member, field), range(len(member)))
        return (self._joint(value, field, number) for value in islice(known, len(member)))

    def _pick(self, values: Array) -> Array:
        return values if self._picked is None else values[self._picked]


class ConcatReader(_CompositeReader[Concat], reads=Concat):
    @classmethod
    def _lay_out(cls, source: Concat, members: _Members, scan: Scan) -> _Layout:
        is_weighted = any(member.quotas for member in members)
        quotas = Quotas.joined(list(map(_quotas_of, members))) if is_weighted else None
        return _joined(source, members, quotas)


class MixReader(_CompositeReader[Mix], reads=Mix):
    @classmethod
    def _lay_out(cls, source: Mix, members: _Members, scan: Scan) -> _Layout:
        counts = apportion(source.samples, source.weights, "sources[{}]".format).tolist()
        scaled = []
        for place, member, count in zip(source._members(), members, counts, strict=True):
            try:
                scaled.append(_quotas_of(member).scaled(count))
            except SpecError as error:
                raise misplaced(str(error), place) from None
        return replace(_joined(source, members, Quotas.joined(scaled)), per_epoch=counts)


class FilterReader(_CompositeReader[Filter], reads=Filter):
    @classmethod
    def _lay_out(cls, source: Filter, members: _Members, scan: Scan) -> _Layout:
        stored = _values_in(members, scan)
        picked = meeting(source.where, stored)
        stored.refuse_unreadable(scan.skips)
        return _narrowed(stored, picked)


class SplitReader(_CompositeReader[Split], reads=Split):
    @classmethod
    def _lay_out(cls, source: Split, members: _Members, scan: Scan) -> _Layout:
        stored = _values_in(members, scan)
        return _narrowed(stored, part_of(source, stored))


class BalancedReader(_CompositeReader[Balanced], reads=Balanced):
    @classmethod
    def _lay_out(cls, source: Balanced, members: _Members, scan: Scan) -> _Layout:
        stored = _values_in(members, scan)
        try:
            classes = stored.classes(source.field)
        except SpecError as error:
            raise misplaced(str(error), ("field",)) from None
        stored.refuse_unreadable(scan.skips)
        if not len(good := np.flatnonzero(classes >= 0)):
            raise DataError(stored.warnings()[0])
        layout = _narrowed(stored, good)
        before = layout.quotas or Quotas.once_each(len(good))
        quotas = before.balanced(classes[good], source.samples, source.power)
        return replace(layout, quotas=quotas, picked=good if stored.unreadable else None)


def _scan_member(
    member: Source, place: Place, earlier: _Members, scan: Scan
) -> tuple[Reader[Any], str]:
    writer, found = scan.index.member(len(earlier)), sum(map(len, earlier))
    inner = replace(scan, index=writer, report=lambda count: scan.report(found + count))
    try:
        index = writer.finish(scan_source(member, inner))
    except SpecError as error:
        reason, inner_place = parts_of(error)
        raise misplaced(reason, place + inner_place) from None
    return open_source(member, writer.open(), scan.site), index


def _runs_code(source: Source) -> bool:
    members = source._members().values() if isinstance(source, Composite) else ()
    return isinstance(source, UserSource) or any(map(_runs_code, members))


def _quotas_of(member: Reader[Any]) -> Quotas:
    return member.quotas or Quotas.once_each(len(member))


def _values_in(members: _Members, scan: Scan) -> FieldValues:
    (member,) = members
    return FieldValues(member, scan.report)


def _joined(source: Joined, members: _Members, quotas: Quotas | None) -> _Layout:
    summaries = [member.index.summary for member in members]
    fields = joint_fields(source, summaries)
    classes, changes = joint_classes(source, summaries, fields)
    if source.origin:
        fields[source.origin] = Field("array", "int64")
    return _Layout(fields, classes, quotas, None, source.origin, changes if any(changes) else ())


def _narrowed(stored: FieldValues, picked: Array) -> _Layout:
    summary, quotas = stored.reader.index.summary, stored.reader.quotas
    return _Layout(
        summary.fields,
        summary.about.get("classes", {}),
        quotas.narrowed(picked) if quotas else None,
        picked,
        warnings=stored.warnings(),
    )


def _about(source: Composite, members: _Members, layout: _Layout) -> dict[str, Any]:
    """What is said of the labels holds for the whole. The rest stays with each member."""
    abouts = [dict(member.index.summary.about) for member in members]
    warnings = [
        f"{spell(place)}: {warning}" if len(members) > 1 else warning
        for place, about in zip(source._members(), abouts, strict=True)
        for warning in about.pop("warnings", ())
    ]
    whole: dict[str, Any] = {"classes": layout.classes, "warnings": [*warnings, *layout.warnings]}
    for key in _ABOUT_LABELS:
        if all(about.get(key) == abouts[0].get(key) for about in abouts):
            whole[key] = abouts[0].get(key)
    entries = [
        {"type": member.source._name, "samples": member.epoch_length}
        | {key: value for key, value in about.items() if value != whole.get(key)}
        for member, about in zip(members, abouts, strict=True)
    ]
    for entry, count in zip(entries, layout.per_epoch, strict=False):
        entry["per_epoch"] = count
    return {key: value for key, value in whole.items() if value} | {"sources": entries}
