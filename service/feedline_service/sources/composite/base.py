"""What sources of sources share: members laid end to end, and perhaps picked among or weighted."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice, repeat
from typing import Any, ClassVar, TypeVar

import numpy as np

from feedline._errors import SpecError
from feedline._specs.explain import spell
from feedline._specs.sources.composite import MAX_EPOCH, Composite
from feedline._wire.tensors import Array
from feedline_service.core.digests import digest
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Fields, Sample
from feedline_service.fields.kinds.stretches import SEGMENT
from feedline_service.media.audio.segment import Segment
from feedline_service.order.quotas import Quotas
from feedline_service.sources.composite.joining import (
    Classes,
    Relabelling,
    label_field,
    origins_of,
)
from feedline_service.sources.field_values import read_value
from feedline_service.sources.names import Name
from feedline_service.sources.reader import (
    Reader,
    Scan,
    index_source,
    open_source,
    readers_in,
)
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.site import Site

CompositeT = TypeVar("CompositeT", bound=Composite)
Members = Sequence[Reader[Any]]
_ABOUT_LABELS = ("category_ids", "keypoints")


@dataclass(frozen=True)
class Layout:
    """What a composite makes of its members."""

    fields: Fields
    classes: Classes
    quotas: Quotas | None
    picked: Array | None = None
    """The samples that it keeps, in ascending order, if not all. One may come several times."""
    origin: str | None = None
    relabellings: Sequence[Relabelling] = ()
    warnings: Sequence[str] = ()
    per_epoch: Sequence[int] = ()
    """Each member's count, where that was asked for."""


class CompositeReader(Reader[CompositeT]):
    scan_skips = True
    _learnt: ClassVar[tuple[str, ...]] = ()
    """The arrays that only save time, and so are no part of the content."""

    def __init__(self, source: CompositeT, index: Index, site: Site) -> None:
        super().__init__(source, index, site)
        self.members = [
            open_source(member, index.member(number), site)
            for number, member in enumerate(source._members().values())
        ]
        self._starts = [0, *accumulate(map(len, self.members))]
        self._picked = index.get("picked")
        private = index.summary.private
        self._origin: str | None = private["origin"]
        self._relabellings = [dict(pairs) for pairs in private["relabellings"]]
        self.quotas = Quotas.stored_in(index)

    @classmethod
    @abstractmethod
    def _lay_out(cls, source: CompositeT, members: Members, scan: Scan) -> Layout: ...

    @classmethod
    def scan(cls, source: CompositeT, scan: Scan) -> Summary:
        members: list[Reader[Any]] = []
        indexes = []
        for place, member in source._members().items():
            reader, index = index_source(member, _for_next(members, scan), place)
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
            scan.index.digest_of_all(less=cls._learnt),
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
        runs_code = any(reader.runs_user_code for _, reader in readers_in(self.source))
        # Users' code draws from global generators, so it must not run on the reading threads.
        return any(member.is_remote for member in self.members) and not runs_code

    @property
    def checksum(self) -> str | None:
        theirs = [member.checksum for member in self.members]
        return digest(theirs) if any(theirs) else None

    @property
    def first_item(self) -> str | None:
        theirs = [member.first_item for member in self.members]
        return digest(theirs) if any(theirs) else None

    @property
    def random_sources(self) -> list[str]:
        return [name for member in self.members for name in member.random_sources]

    @property
    def is_random(self) -> bool:
        return all(member.is_random for member in self.members)

    @property
    def tokenizer(self) -> str | None:
        return next(filter(None, (member.tokenizer for member in self.members)), None)

    @property
    def vocabularies(self) -> list[str]:
        return [each for member in self.members for each in member.vocabularies]

    @property
    def token_count(self) -> int | None:
        """If it picks among its members' samples, each is taken to have its share."""
        counts = [member.token_count for member in self.members]
        return None if None in counts else sum(filter(None, counts)) * len(self) // self._starts[-1]

    def prepare(self) -> None:
        for member in self.members:
            member.prepare()

    def leaves(self) -> Iterator[tuple[Reader[Any], Array | None]]:
        if self._relabellings or len(self) < self.index.summary.samples:
            yield from super().leaves()
            return
        end = 0
        for leaf, ids in chain.from_iterable(member.leaves() for member in self.members):
            start, end = end, end + len(leaf if ids is None else ids)
            if self._picked is not None:
                here = self._picked[slice(*self._picked.searchsorted([start, end]))] - start
                ids = here if ids is None else ids[here]
            yield leaf, ids

    def _find(self, sample_id: int) -> tuple[int, int]:
        """A member's number, and the sample's id in it."""
        place = sample_id if self._picked is None else int(self._picked[sample_id])
        number = bisect_right(self._starts, place) - 1
        return number, place - self._starts[number]

    def read(self, sample_id: int, rng: Rng) -> Sample:
        number, inner_id = self._find(sample_id)
        sample = self.members[number].read(inner_id, rng)
        if self._origin:
            sample[self._origin] = np.array(number, np.int64)
        return {name: self._joint(sample[name], name, number) for name in self.index.summary.fields}

    @cached_property
    def slice_types(self) -> dict[str, str] | None:
        theirs = [types for member in self.members if (types := member.slice_types)]
        fields = self.index.summary.fields
        is_uneven = any(None in (field.shape or ()) for field in fields.values())
        if len(theirs) < len(self.members) or is_uneven or self._relabellings:
            return None
        return {
            name: np.result_type(*(types.get(name, "int64") for types in theirs)).name
            for name in fields
        }

    @property
    def reads_only_index(self) -> bool:
        return all(member.reads_only_index for member in self.members)

    def _by_member(self, ids: Sequence[int]) -> Iterator[tuple[int, Array, list[int]]]:
        """A member's number, which of the ids are its, and what it calls them."""
        places = np.asarray(ids) if self._picked is None else self._picked.take(ids)
        numbers = np.searchsorted(self._starts, places, side="right") - 1
        for number in set(numbers.tolist()):
            here = numbers == number
            yield number, here, (places[here] - self._starts[number]).tolist()

    def page_in(self, ids: Sequence[int]) -> None:
        for number, _, inner_ids in self._by_member(ids):
            self.members[number].page_in(inner_ids)

    def read_stack(self, ids: Sequence[int]) -> Sample:
        fields, types = self.index.summary.fields, self.slice_types or {}
        shapes: dict[str, Any] = {name: (len(ids), *(fields[name].shape or ())) for name in types}
        stack = {name: np.empty(shapes[name], dtype) for name, dtype in types.items()}
        for number, here, inner_ids in self._by_member(ids):
            part = self.members[number].read_stack(inner_ids)
            for name, values in stack.items():
                values[here] = number if name == self._origin else part[name]
        return stack

    def _joint(self, value: Any, name: str, number: int) -> Any:
        """A member's value, with the type and labels that all share."""
        fields = self.index.summary.fields
        if fields[name].kind is SEGMENT and not isinstance(value, Segment):
            return Segment(value)
        if not (dtype := fields[name].dtype) or not isinstance(value, np.ndarray | np.generic):
            return value
        if self._relabellings and name == label_field(fields):
            becomes = self._relabellings[number]
            labels = [becomes.get(label, label) for label in value.ravel().tolist()]
            return np.array(labels, dtype).reshape(value.shape)
        return np.asarray(value, dtype)

    def name(self, sample_id: int) -> str:
        number, inner_id = self._find(sample_id)
        member = self.members[number]
        name = member.name(inner_id)
        is_plain = len(self.members) == 1 or getattr(member.source, "path", None)
        return name if is_plain else f"{name} (sources[{number}])"

    def portable_name(self, sample_id: int) -> Name:
        number, inner_id = self._find(sample_id)
        name = self.members[number].portable_name(inner_id)
        return name if len(self.members) == 1 else name.within(f"sources[{number}]")

    def stamp(self, sample_id: int) -> int | None:
        number, inner_id = self._find(sample_id)
        return self.members[number].stamp(inner_id)

    def indexed_measures(self, by: str) -> Array | None:
        parts = []
        for member in self.members:
            if (measures := member.indexed_measures(by)) is None:
                return None
            parts.append(measures[: len(member)])
        return self._pick(np.concatenate(parts))

    def indexed_values(self, field: str) -> Iterable[Any] | None:
        if field == self._origin:
            return self._pick(np.repeat(np.arange(len(self.members)), np.diff(self._starts)))
        known: list[Any] = [member.indexed_values(field) for member in self.members]
        if all(values is None for values in known):
            return None
        if self.index.summary.fields[field].shape == () and all(
            isinstance(values, np.ndarray) and values.dtype.kind in "biuf" for values in known
        ):
            parts = [
                self._joint(known[number][: len(member)], field, number)
                for number, member in enumerate(self.members)
            ]
            return self._pick(np.concatenate(parts))
        values = chain.from_iterable(map(partial(self._values_of, field), range(len(known)), known))
        if self._picked is None:
            return values
        counts = np.bincount(self._picked, minlength=self._starts[-1])
        return chain.from_iterable(map(repeat, values, counts))

    def _values_of(self, field: str, number: int, known: Iterable[Any] | None) -> Iterator[Any]:
        member = self.members[number]
        if known is None:
            known = map(partial(read_value, member, field), range(len(member)))
        return (self._joint(value, field, number) for value in islice(known, len(member)))

    def _pick(self, values: Array) -> Array:
        return values if self._picked is None else values[self._picked]


def _for_next(earlier: Members, scan: Scan) -> Scan:
    """The scan of the member that comes after these."""
    writer, found = scan.index.member(len(earlier)), sum(map(len, earlier))
    return replace(scan, index=writer, report=lambda count: scan.report(found + count))


def _about(source: Composite, members: Members, layout: Layout) -> dict[str, Any]:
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
        | {key: value for key, value in about.items() if value not in ({}, whole.get(key))}
        for member, about in zip(members, abouts, strict=True)
    ]
    for entry, count in zip(entries, layout.per_epoch, strict=False):
        entry["per_epoch"] = count
    return {key: value for key, value in whole.items() if value} | {"sources": entries}
