"""JSON as the values of fields. A nested key is spelt `a.b`, and reaches through lists."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.values import is_blank
from feedline_service.sources.columnar.columns import no_such_key
from feedline_service.sources.text.lines import decoded

_BOM = b"\xef\xbb\xbf"
_DEEPEST_KEY = 8
Wish = Literal["json", "numbers", None]
"""Beyond what is stored: any value as its JSON text, or numbers even if they are in quotes."""


def parse(text: bytes) -> Any:
    text = text.removeprefix(_BOM)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # Python writes NaN and Infinity, which JSON lacks.
        with contextlib.suppress(ValueError, RecursionError):
            document = json.loads(decoded(text))
            json.dumps(document, ensure_ascii=False).encode()  # Half a surrogate pair is no text.
            return document
        reason = str(error).removeprefix("JSON is malformed: ")
        raise BadSampleError(f"it is not valid JSON: {reason}") from None


def pick(document: Any, key: str) -> Any:
    """Raises KeyError. The empty key stands for the whole document."""
    if isinstance(document, dict):
        if key in document:
            return document[key]
        for name in document:
            if key.startswith(f"{name}."):
                return pick(document[name], key[len(name) + 1 :])
    if not key or document is None:
        return document
    if isinstance(document, list):
        return [pick(member, key) for member in document]
    raise KeyError(key)


def value_at(document: Any, key: str, wish: Wish = None) -> Any:
    """Text, a list of texts or an array."""
    try:
        value = pick(document, key)
    except (KeyError, RecursionError):
        raise BadSampleError(f"it has no key {key!r}") from None
    if isinstance(value, str) and wish != "numbers":
        return value
    named = repr(key) if key else "the value"
    if value is None or (isinstance(value, list) and None in value and wish != "json"):
        raise BadSampleError(f"{named} {'is' if value is None else 'holds a'} null")
    if wish == "json":
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return _number_in(value, named)
    if isinstance(value, list) and all(isinstance(member, str) for member in value):
        is_quoted = value and wish == "numbers"
        return np.array([_number_in(member, named) for member in value]) if is_quoted else value
    with contextlib.suppress(ValueError):
        if (array := np.array(value)).dtype.kind in "biuf":
            return array
    raise BadSampleError(
        f"{named} is not text, a list of texts or a regular array of numbers; "
        "declare dtype: text to have it as JSON"
    )


def _number_in(text: str, named: str) -> Array:
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(dtype(text))
    raise BadSampleError(f"{named} is {text[:40]!r}, which is not a number")


def wish_of(spec: FieldSpec, field: Field) -> Wish:
    if spec.dtype == "text" and not field.shape:
        return "json"
    return "numbers" if field.dtype else None


def keys_in(document: Any, depth: int = _DEEPEST_KEY) -> Iterator[str]:
    """The keys of the innermost values."""
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict) and depth:
        for name, value in document.items():
            yield from [f"{name}.{key}" for key in keys_in(value, depth - 1)] or [name]


class Survey:
    """The types that most of some documents give to their keys."""

    def __init__(self, documents: list[Any]) -> None:
        self._documents = documents
        self.keys = list(dict.fromkeys(key for each in documents for key in keys_in(each)))

    def look_at(self, key: str) -> tuple[Field | None, int]:
        """The key's type, and how many documents have a value of that type."""
        dtypes: dict[tuple[bool, int], set[np.dtype[Any]]] = defaultdict(set)
        votes: Counter[tuple[bool, int]] = Counter()
        blanks = 0
        for document in self._documents:
            try:
                value = value_at(document, key)
            except BadSampleError:
                continue
            if is_blank(value):
                blanks += 1
            elif isinstance(value, np.ndarray):
                votes[True, value.ndim] += 1
                dtypes[True, value.ndim].add(value.dtype)
            else:
                votes[False, int(isinstance(value, list))] += 1
        if not votes:
            return None, 0
        (is_numbers, axes), count = votes.most_common(1)[0]
        dtype = np.result_type(*dtypes[True, axes]).name if is_numbers else None
        if dtypes[True, axes] == {np.dtype("int64"), np.dtype("uint64")}:
            dtype = dtype and "uint64"  # Hashes, which NumPy's choice of float64 would round.
        return Field(ARRAY if is_numbers else TEXT, dtype, (None,) * axes), count + blanks

    def type_of(self, key: str, spec: FieldSpec, lacking: str) -> Field:
        """`lacking` begins the complaint about a key that no document has."""
        if found := self.look_at(key)[0]:
            return Field(TEXT) if spec.dtype == "text" and found.dtype else found
        for document in self._documents:
            with contextlib.suppress(KeyError, RecursionError):
                pick(document, key)
                break
        else:
            raise no_such_key(lacking, key, self.keys)
        if not spec.dtype:
            raise SpecError(
                f"{key!r} is not text, a list of texts or a regular array of numbers in the first "
                "samples; declare its dtype and shape, or dtype: text to have it as JSON"
            )
        return Field(TEXT) if spec.dtype in ("text", "bytes") else Field(ARRAY, spec.dtype)
