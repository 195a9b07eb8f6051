"""JSON as the values of fields. A nested key is spelt `a.b`, and reaches through lists."""

import contextlib
import json
from typing import Any, Literal

import msgspec
import numpy as np

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.nested import LIST, Items
from feedline_service.fields.values import to_value
from feedline_service.sources.text.lines import decoded

_BOM = b"\xef\xbb\xbf"
Wish = Literal["json", "numbers", "nulls", "list", None]
"""Beyond what is stored: any value as its JSON text, numbers even if they are in quotes, a list of
texts even if some are null or missing, or any list as it is."""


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


def pick(document: Any, key: str, *, fills: bool = False) -> Any:
    """Raises KeyError. The empty key stands for the whole document.

    With `fills`, a list's members that lack the key give None, if another has it.
    """
    if isinstance(document, dict):
        if key in document:
            return document[key]
        for name in document:
            if key.startswith(f"{name}."):
                return pick(document[name], key[len(name) + 1 :], fills=fills)
    if not key or document is None:
        return document
    if isinstance(document, list):
        found, lacking = list[Any](), 0
        for member in document:
            try:
                found.append(pick(member, key, fills=fills))
            except KeyError:
                found.append(None)
                lacking += 1
        if not lacking or (fills and lacking < len(found)):
            return found
    raise KeyError(key)


def value_at(document: Any, key: str, wish: Wish = None) -> Any:
    """Text, a list of texts or an array, unless more is wished for."""
    try:
        value = pick(document, key, fills=wish in ("nulls", "list"))
    except (KeyError, RecursionError):
        raise BadSampleError(f"it has no key {key!r}") from None
    if isinstance(value, str) and wish not in ("numbers", "list"):
        return value
    named = repr(key) if key else "the value"
    if wish == "list" and value is not None:
        return _as_list(value, named)
    has_nulls = isinstance(value, list) and None in value
    if has_nulls and wish == "nulls" and all(isinstance(each, str | None) for each in value):
        return Items(value)
    if value is None or (has_nulls and wish != "json"):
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


def _as_list(value: Any, named: str) -> Any:
    if not isinstance(value, list):
        raise BadSampleError(f"{named} is not a list")
    try:
        return to_value(value, Field(LIST))
    except (SpecError, RecursionError) as error:
        raise BadSampleError(f"{named} cannot be held: {error}") from None


def _number_in(text: str, named: str) -> Array:
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(dtype(text))
    raise BadSampleError(f"{named} is {text[:40]!r}, which is not a number")


def wish_of(spec: FieldSpec, field: Field) -> Wish:
    if spec.dtype == "text" and not field.shape:
        return "json"
    return "numbers" if field.dtype else None
