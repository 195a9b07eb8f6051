"""Chooses the columns of a set of Parquet files, and finds them in each file."""

import contextlib
import os
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline._errors import DataError, SpecError
from feedline._specs.field_spec import FieldSpec
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar._parquet_schema import (
    Leaf,
    aliases_of,
    filled_in,
    is_blank,
    is_within,
    leaf_for,
    leaves_of,
)
from feedline_service.sources.columnar.columns import Column, no_such_key, wanted
from feedline_service.sources.reader import Scan
from feedline_service.storage.layouts import FoundFile, partition_keys, partitions_of

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


class Choice:
    """The first file that has rows settles the fields, as far as it can."""

    def __init__(
        self,
        declared: Mapping[str, FieldSpec] | None,
        first: str,
        leaves: dict[str, Leaf],
        files: list[FoundFile],
        scan: Scan,
    ) -> None:
        self._first, self._declared = first, declared
        self._paths = [os.path.join(*file) for file in files]
        self._specs = {spec.key or name: spec for name, spec in (declared or {}).items()}
        self.leaves = self._with_blanks_typed(leaves, scan)
        aliases = aliases_of(self.leaves)
        # A key that is asked for may be in any folder of the path.
        asked = [key for key in partitions_of(self._paths[0]) if key in self._specs]
        self.partitions = {
            key: Leaf((key,), self._partition_type(key), {})
            for key in (*partition_keys(files), *asked)
            if not (leaf_for(key, self.leaves) or key in aliases)
        }
        self.leaves = self.leaves | self.partitions
        self.added = {key for key in self.leaves if key not in leaves or is_blank(leaves[key])}
        """The keys whose types the first file does not give."""
        self.columns = self._columns(aliases)
        self.late: dict[str, str] = {}
        """The keys that the first file lacks, each with the first file that has it."""

    def match(self, leaves: dict[str, Leaf], file: str) -> list[Leaf]:
        """Each column's place in this file."""
        for key, each in leaves.items():
            if each.is_usual and each.field and key not in self.leaves:
                self.late.setdefault(key, file)
        leaves = leaves | self.partitions
        return [self._match(column, leaves, file) for column in self.columns]

    def mismatch(self, file: str, key: str, detail: str = "") -> DataError:
        return DataError(f"{key!r} has another type in {file} than in {self._first}{detail}")

    def classes(self, columns: list[Column]) -> dict[str, int]:
        """Those of `label`, or else of the only field that has any."""
        named = {c.name: names for c in columns if (names := self.class_names(c.key))}
        names = named.get("label") or (next(iter(named.values())) if len(named) == 1 else [])
        classes: dict[str, int] = {}
        for label, name in enumerate(map(str, names)):
            classes[f"{name} ({label})" if name in classes else name] = label
        return classes

    def class_names(self, key: str) -> list[object] | None:
        return self.leaves[key].feature.get("names")

    def _match(self, column: Column, leaves: dict[str, Leaf], file: str) -> Leaf:
        key, (_, kind, axes) = column.key, column.how
        if not (leaf := leaf_for(key, leaves)):
            raise DataError(f"{file} has no column {key!r}, as {self._first} has")
        if leaf.field and (str(leaf.field.kind), len(leaf.field.shape or ())) != (kind, axes):
            raise self.mismatch(file, key)
        if (leaf.blank_axes or 0) > axes:
            raise self.mismatch(file, key)
        if _would_round(leaf.field, self.leaves[key].field):
            raise self.mismatch(file, key, ": it is wider, so list that file first")
        if not is_blank(leaf) and leaf.feature.get("names") != self.class_names(key):
            raise self.mismatch(file, key, ": the class names differ")
        return leaf

    def _with_blanks_typed(self, leaves: dict[str, Leaf], scan: Scan) -> dict[str, Leaf]:
        for path in self._paths:
            if not any(is_blank(leaf) and self._is_wanted(key) for key, leaf in leaves.items()):
                break
            # A damaged file is named when its turn comes.
            with scan.open(path) as file, contextlib.suppress(pa.ArrowException, ValueError):
                if (parquet := pq.ParquetFile(file)).metadata.num_rows:
                    leaves = filled_in(leaves, leaves_of(parquet.schema_arrow))
        for key, spec in self._specs.items():  # No file may show it, as in a test split.
            if (leaf := leaves.get(key)) and leaf.blank_axes and spec.dtype:
                field = declare(
                    Field(None, shape=(None,) * leaf.blank_axes), FieldSpec(dtype=spec.dtype)
                )
                leaves = leaves | {key: leaf._replace(field=field)}
        return leaves

    def _is_wanted(self, key: str) -> bool:
        return not self._declared or any(is_within(each, key) for each in self._specs)

    def _partition_type(self, key: str) -> Field:
        if dtype := self._specs.get(key, FieldSpec()).dtype:
            return Field(TEXT) if dtype in ("text", "bytes") else Field(ARRAY, dtype)
        values = {partitions_of(path).get(key) for path in self._paths}
        is_whole = all(value is None or _WHOLE_NUMBER.fullmatch(value) for value in values)
        return Field(ARRAY, "int64") if is_whole else Field(TEXT)

    def _columns(self, aliases: dict[str, str]) -> list[Column]:
        columns: list[Column] = []
        keys = [key for key, leaf in self.leaves.items() if leaf.is_usual and leaf.field]
        for name, key, spec in wanted(self._declared, keys, aliases):
            if key not in self.leaves:
                raise no_such_key(f"{self._first} has no column", key, self.leaves)
            if not (stored := self.leaves[key].field):
                raise SpecError(f"the column {key!r} is not numbers, text, bytes or lists of them")
            # The arrays' names are in the fingerprint, which an added column must not shift.
            series = "added" if key in self.added else "column"
            number = sum(each.how[0].startswith(series) for each in columns)
            how = [f"{series}{number}", str(stored.kind), len(stored.shape or ())]
            columns.append(Column(name, key, declare(stored, spec), how))
        if not columns:
            raise SpecError(f"{self._first} has no column of numbers, text or bytes")
        return columns


def _would_round(stored: Field | None, first: Field | None) -> bool:
    """Arrow checks each value that it casts to an integer, but not to a bool or a lesser float."""
    if not (stored and stored.dtype and first and first.dtype):
        return False
    kinds = np.dtype(stored.dtype).kind + np.dtype(first.dtype).kind
    return kinds in ("ff", "fb", "ib", "ub") and not np.can_cast(stored.dtype, first.dtype)
