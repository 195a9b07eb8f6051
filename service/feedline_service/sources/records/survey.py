"""Learns what features the records have, to settle whatever is not declared."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline_service.core.failures import BadSampleError
from feedline_service.core.ledger import Ledger
from feedline_service.fields.field import Field, Fields
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.fields.values import declare, is_blank
from feedline_service.sources.columnar.columns import usual
from feedline_service.sources.records.features import LIST_PREFIX, Record
from feedline_service.sources.spans import Spans, Stretch

_FIRST = 64
"""So many records choose the fields, and so many values of a feature give its type."""


class Settled(NamedTuple):
    specs: dict[str, FieldSpec]
    """A full declaration of each field, so that every record is held to the same types."""
    fields: Fields
    optional: list[str]
    """The fields of varying length, which are empty in a record that lacks them."""


class _Feature:
    def __init__(self) -> None:
        self.type = Field(BYTES, shape=(None,))
        self.is_typed = False
        self.lengths: set[int] = set()
        self.values_seen = 0
        self.fault = ""

    def take_type(self, values: Any) -> None:
        if isinstance(values, np.ndarray):
            if self.type.kind is BYTES:
                self.type = Field(ARRAY, values.dtype.name, (None,) * values.ndim)
        elif self.type.kind is BYTES:
            self.type = Field(BYTES, shape=() if self.lengths == {1} else (None,))
        self.is_typed |= not is_blank(values)


class Survey:
    def __init__(
        self,
        parse: Callable[[bytes], Record],
        declared: Mapping[str, FieldSpec] | None,
        limit: int | None,
    ) -> None:
        self._parse, self._declared, self._limit = parse, declared, limit or np.inf
        self._features: dict[str, _Feature] = defaultdict(_Feature)
        self._early: dict[str, Field] = {}  # As the first records have them.
        self._fixed: set[str] = set()  # The keys whose types the first records gave.
        self._known: set[str] = set()  # The keys of which enough values have been seen.
        self._counts: Counter[str] = Counter()
        self._records, self._sound, self._first_fault = 0, 0, ""

    def look_at(self, records: Stretch, spans: Spans) -> None:
        if self._has_seen_enough():
            return
        for offset, length, place in zip(
            *(np.asarray(each).tolist() for each in spans), strict=True
        ):
            if self._records >= max(_FIRST, self._limit):
                return
            self._records += 1
            try:
                self._note(self._parse(records.read(offset, length)))
            except BadSampleError as error:
                self._first_fault = self._first_fault or f"{records.name}, offset {place}: {error}"

    def settle(self, ledger: Ledger) -> Settled:
        if not self._features:
            raise DataError(self._first_fault or "the records have no features")
        settled = Settled({}, {}, [])
        for name, spec in (self._declared or self._unasked(ledger)).items():
            if (key := self._stored_key(spec.key or name)) not in self._features:
                raise SpecError(
                    f"the records have no feature {key!r}; {suggest(key, self._features)}"
                )
            stored = self._features[key].type
            settled.fields[name] = field = declare(stored, spec)
            whole = {"dtype": field.type_name, "shape": field.shape}
            whole |= {"key": key} if key != name else {}
            settled.specs[name] = FieldSpec._parse(dict(spec) | whole)
            if self._is_optional(key, spec) and self._counts[key] < self._sound:
                settled.optional.append(name)
                ledger.corrected("a feature of varying length is empty where a record lacks it")
            if self._early.get(key, stored) != stored and not spec.dtype:
                ledger.corrected(
                    "a feature that is blank in the first records is typed by later ones"
                )
        return settled

    def _note(self, record: Record) -> None:
        keys = record.all_keys()
        if self._records <= self._limit:
            self._sound += 1
            self._counts.update(keys)
        if not self._known.issuperset(keys):
            for key in keys:
                if key not in self._known:
                    self._look_into(record, key)
        if self._records <= _FIRST:
            self._early |= {key: self._features[key].type for key in keys}

    def _look_into(self, record: Record, key: str) -> None:
        feature, is_list = self._features[key], key not in record.features
        try:
            values = record.value(key)
        except BadSampleError as error:
            feature.fault, values = str(error), []
            with contextlib.suppress(BadSampleError):
                values = record.value(key, flat=True)[:, None]
        feature.lengths.add(len(values))
        if self._records <= _FIRST or key not in self._fixed:
            feature.take_type(values)
        if is_list and feature.type.kind is BYTES:
            feature.type = Field(BYTES, shape=(None,))
        if self._records <= _FIRST and feature.is_typed:
            self._fixed.add(key)
        feature.values_seen += feature.is_typed
        if feature.values_seen == _FIRST:
            self._known.add(key)

    def _has_seen_enough(self) -> bool:
        """Only every record can show which features there are, or which ones some lack."""
        if not self._declared:
            return False
        keys = {self._stored_key(spec.key or name): spec for name, spec in self._declared.items()}
        return all(k in self._known and not self._is_optional(k, spec) for k, spec in keys.items())

    def _stored_key(self, key: str) -> str:
        """A feature list goes by its own name too, unless the context has that."""
        is_list = key not in self._features and LIST_PREFIX + key in self._features
        return LIST_PREFIX + key if is_list else key

    def _is_optional(self, key: str, spec: FieldSpec) -> bool:
        """A label is stored as a list too, and a record without one is bad."""
        feature = self._features[key]
        if feature.type == Field(BYTES) and spec.dtype not in (None, "text", "bytes"):
            return False  # The raw bytes of one array.
        return len(feature.lengths) > 1 if spec.shape is None else spec.shape[:1] == (None,)

    def _unasked(self, ledger: Ledger) -> dict[str, FieldSpec]:
        early = sorted(self._early or self._features)
        if late := sorted(self._features.keys() - early):
            ledger.warn(
                f"left out, since the first {_FIRST} records lack them: {', '.join(late[:20])}; "
                "name what you need in fields"
            )
        counts = {}
        for key in early:
            if fault := self._features[key].fault:
                ledger.warn(f"left out, since {fault}")
            else:
                is_optional = self._is_optional(key, FieldSpec())
                counts[key] = self._sound if is_optional else self._counts[key]
        keys, warnings = usual(counts, self._sound)
        for warning in warnings:
            ledger.warn(warning)
        if any(not key.startswith(LIST_PREFIX) for key in counts.keys() - keys):
            ledger.corrected("a feature that most records lack is no field")
        if any(key.startswith(LIST_PREFIX) for key in keys):
            ledger.corrected("a SequenceExample's feature lists are fields")
        if not keys:
            raise SpecError("; ".join(["it has no fields", *ledger.warnings]))
        names = {key: key.removeprefix(LIST_PREFIX) for key in keys}
        return {key if name in self._features else name: FieldSpec() for key, name in names.items()}
