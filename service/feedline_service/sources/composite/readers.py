"""What each source of sources makes of its members."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._specs.sources.composite import Joined
from feedline._wire.tensors import Array
from feedline.sources import Balanced, Concat, Filter, Mix, Split
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.order.quotas import Quotas, apportion
from feedline_service.sources.audio.judging import DURATION, ValuesWithDuration
from feedline_service.sources.composite.base import CompositeReader, Layout, Members
from feedline_service.sources.composite.filtering import meeting
from feedline_service.sources.composite.joining import (
    joint_classes,
    joint_fields,
)
from feedline_service.sources.composite.splitting import part_of
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import (
    Reader,
    Scan,
    placed_at,
)

_UNREADABLE = "samples that cannot be read"


class ConcatReader(CompositeReader[Concat], reads=Concat):
    @classmethod
    def _lay_out(cls, source: Concat, members: Members, scan: Scan) -> Layout:
        is_weighted = any(member.quotas for member in members)
        quotas = Quotas.joined(list(map(_quotas_of, members))) if is_weighted else None
        return _joined(source, members, quotas)


class MixReader(CompositeReader[Mix], reads=Mix):
    @classmethod
    def _lay_out(cls, source: Mix, members: Members, scan: Scan) -> Layout:
        counts = apportion(source.samples, source.weights, "sources[{}]".format).tolist()
        scaled = []
        for place, member, count in zip(source._members(), members, counts, strict=True):
            with placed_at(*place):
                scaled.append(_quotas_of(member).scaled(count))
        return replace(_joined(source, members, Quotas.joined(scaled)), per_epoch=counts)


class FilterReader(CompositeReader[Filter], reads=Filter):
    @classmethod
    def scan_spreads(cls, source: Filter) -> bool:
        return DURATION in source.where

    @classmethod
    def _lay_out(cls, source: Filter, members: Members, scan: Scan) -> Layout:
        stored = ValuesWithDuration(members[0], scan)
        picked = meeting(source.where, stored)
        stored.refuse_unreadable(scan.skips)
        _count_rest(stored, picked, "samples that do not meet a filter", scan)
        return _narrowed(stored, picked)


class SplitReader(CompositeReader[Split], reads=Split):
    @classmethod
    def _lay_out(cls, source: Split, members: Members, scan: Scan) -> Layout:
        stored = _values_in(members, scan)
        picked = part_of(source, stored, scan.ledger)
        _count_rest(stored, picked, "samples that are in a split's other parts", scan)
        return _narrowed(stored, picked)


class BalancedReader(CompositeReader[Balanced], reads=Balanced):
    @classmethod
    def _lay_out(cls, source: Balanced, members: Members, scan: Scan) -> Layout:
        stored = _values_in(members, scan)
        with placed_at("field"):
            classes = stored.classes(source.field)
        stored.refuse_unreadable(scan.skips)
        if not len(good := np.flatnonzero(classes >= 0)):
            raise DataError(stored.warnings()[0])
        _count(stored, stored.unreadable, _UNREADABLE, scan)
        layout = _narrowed(stored, good)
        before = layout.quotas or Quotas.once_each(len(good))
        quotas = before.balanced(classes[good], source.samples, source.power)
        return replace(layout, quotas=quotas, picked=good if stored.unreadable else None)


def _quotas_of(member: Reader[Any]) -> Quotas:
    return member.quotas or Quotas.once_each(len(member))


def _values_in(members: Members, scan: Scan) -> FieldValues:
    (member,) = members
    return FieldValues(member, scan.report)


def _count_rest(stored: FieldValues, picked: Array, reason: str, scan: Scan) -> None:
    is_left = np.ones(len(stored.reader), bool)
    is_left[picked] = is_left[stored.unreadable] = False
    _count(stored, stored.unreadable, _UNREADABLE, scan)
    _count(stored, np.flatnonzero(is_left), reason, scan)


def _count(stored: FieldValues, ids: Array | list[int], reason: str, scan: Scan) -> None:
    if len(ids):
        scan.ledger.leave_out(reason, stored.reader.name(int(ids[0])), len(ids))


def _joined(source: Joined, members: Members, quotas: Quotas | None) -> Layout:
    summaries = [member.index.summary for member in members]
    fields = joint_fields(source, summaries)
    classes, changes = joint_classes(source, summaries, fields)
    if source.origin:
        fields[source.origin] = Field(ARRAY, "int64")
    return Layout(fields, classes, quotas, None, source.origin, changes if any(changes) else ())


def _narrowed(stored: FieldValues, picked: Array) -> Layout:
    summary, quotas = stored.reader.index.summary, stored.reader.quotas
    return Layout(
        summary.fields,
        summary.about.get("classes", {}),
        quotas.narrowed(picked) if quotas else None,
        picked,
        warnings=stored.warnings(),
    )
