"""The keys of some JSON documents, and the types that their values call for."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.nested import Items
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.sources.columnar.columns import no_such_key
from feedline_service.sources.columnar.json_values import Wish, pick, value_at

_DEEPEST_KEY = 8
EXACT_IN_A_FLOAT = 1 << 53


def keys_in(document: Any, members: int | None = 1, depth: int = _DEEPEST_KEY) -> Iterator[str]:
    """The keys of the innermost values, in so many of each list's members."""
    if isinstance(document, list) and document and isinstance(document[0], dict):
        for member in document[:members]:
            yield from keys_in(member, members, depth) if isinstance(member, dict) else ()
    elif isinstance(document, dict) and depth:
        for name, value in document.items():
            inner = keys_in(value, members, depth - 1) if isinstance(value, dict | list) else ()
            yield from [f"{name}.{key}" for key in inner] or [name]


class Values:
    """What the documents so far have held under one key."""

    def __init__(self, key: str, wish: Wish = None) -> None:
        self._key, self._wish = key, wish
        # By whether they are numbers, and how many axes they have.
        self._votes: Counter[tuple[bool, int]] = Counter()
        self._dtypes: dict[tuple[bool, int], set[np.dtype[Any]]] = defaultdict(set)
        self._blanks = 0
        self.is_present = self.has_nulls = self.has_fractions = self.has_long_integers = False

    def add(self, document: Any, times: int = 1) -> None:
        try:
            value = value_at(document, self._key, self._wish)
        except BadSampleError:
            self.is_present = self.is_present or self._is_in(document)
            return
        self.is_present = True
        self.has_nulls = self.has_nulls or isinstance(value, Items)
        if isinstance(value, np.ndarray):
            self._add_numbers(value, times)
        elif isinstance(value, list) and value.count(None) == len(value):
            self._blanks += times
        else:
            self._votes[False, int(isinstance(value, list))] += times

    def _is_in(self, document: Any) -> bool:
        with contextlib.suppress(KeyError, RecursionError):
            pick(document, self._key, fills=self._wish == "nulls")
            return True
        return False

    def _add_numbers(self, array: np.ndarray, times: int) -> None:
        self._votes[True, array.ndim] += times
        self._dtypes[True, array.ndim].add(array.dtype)
        if array.dtype.kind == "f":
            self.has_fractions = self.has_fractions or bool((np.trunc(array) != array).any())
        elif array.size and not self.has_long_integers:
            largest = np.abs(array).max() if array.ndim else abs(array.item())
            self.has_long_integers = bool(largest > EXACT_IN_A_FLOAT)

    @property
    def field(self) -> Field | None:
        """The type that most of them have."""
        if not self._votes:
            return None
        (is_numbers, axes), _ = self._votes.most_common(1)[0]
        dtypes = self._dtypes[True, axes]
        dtype = np.result_type(*dtypes).name if is_numbers else None
        if dtypes == {np.dtype("int64"), np.dtype("uint64")}:
            dtype = dtype and "uint64"  # Hashes, which NumPy's choice of float64 would round.
        return Field(ARRAY if is_numbers else TEXT, dtype, (None,) * axes)

    @property
    def count(self) -> int:
        """How many have that type."""
        return max(self._votes.values()) + self._blanks if self._votes else 0


class Survey:
    """Of documents that are few enough to keep."""

    def __init__(self, documents: list[Any]) -> None:
        self._documents = documents
        self.keys = list(dict.fromkeys(key for each in documents for key in keys_in(each)))

    def look_at(self, key: str) -> Values:
        values = Values(key)
        for document in self._documents:
            values.add(document)
        return values

    def type_of(self, key: str, spec: FieldSpec, lacking: str) -> Field:
        """`lacking` begins the complaint about a key that no document has."""
        if not (values := self.look_at(key)).is_present:
            raise no_such_key(lacking, key, self.keys)
        return stored_type(key, values.field, spec)


def stored_type(key: str, found: Field | None, spec: FieldSpec, more_advice: str = "") -> Field:
    """The type to which the declaration applies."""
    if found:
        return Field(TEXT) if spec.dtype == "text" and found.dtype else found
    if not spec.dtype:
        raise SpecError(
            f"{key!r} is not text, a list of texts or a regular array of numbers; "
            f"declare its dtype and shape, or dtype: text to have it as JSON{more_advice}"
        )
    return Field(TEXT) if spec.dtype in ("text", "bytes") else Field(ARRAY, spec.dtype)
