"""The files that make up a sample, in a shard or a folder, each read as its extension says."""

import contextlib
import gzip
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from tokenize import TokenError
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field
from feedline_service.fields.kind import kind_named
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.values import declare, to_value
from feedline_service.sources.columnar import json_values
from feedline_service.sources.columnar.columns import Column, check_guess
from feedline_service.sources.columnar.json_survey import Survey
from feedline_service.sources.reader import Scan
from feedline_service.sources.text.lines import decoded
from feedline_service.storage.compression import DAMAGE, is_zstd, zstd
from feedline_service.storage.roots import printable
from feedline_service.storage.site import Site

SAMPLE_KEY = "__key__"
_FORMS = {
    **dict.fromkeys(["txt", "text", "transcript", "caption"], "text"),
    **dict.fromkeys(["cls", "cls2", "class", "index", "inx", "id", "count"], "number"),
    **dict.fromkeys(["json", "jsn"], "json"),
    "npy": "npy",
}
_MEMBERS_SURVEYED, _BYTES_SURVEYED = 1000, 4 << 20  # Of each extension.


def form_of(extension: str) -> str:
    return _FORMS.get(extension.rpartition(".")[2], "bytes")


def unpacked(data: bytes, limits: Limits) -> bytes:
    kind, opened = ("zstd", zstd.open) if is_zstd(data) else ("gzip", gzip.open)
    try:
        data = opened(io.BytesIO(data)).read(limits.max_record_bytes + 1)
    except (OSError, *DAMAGE) as error:
        raise BadSampleError(f"the {kind} data is damaged: {error}") from None
    if excess := limits.excess("max_record_bytes", len(data)):
        raise BadSampleError(f"the {kind} data unpacks to {excess}")
    return data


def stays_unread(column: Column, size: int, is_packed: bool, site: Site) -> bool:
    """Only a member that is given just as it is stored can."""
    return site.leaves_unread(column.name, size) and column.how[1] == "bytes" and not is_packed


class SampleMembers:
    """Parses one sample's members. A JSON is parsed once, however many fields draw on it."""

    def __init__(self, declared: Mapping[str, FieldSpec] | None, limits: Limits) -> None:
        self._declared, self._limits = declared, limits
        self._documents: dict[str, Any] = {}

    def value(self, column: Column, member: str, data: bytes) -> Any:
        _, form, inner, wish = column.how
        if form != "bytes" and is_zstd(data) and member not in self._documents:
            data = unpacked(data, self._limits)
        if form == "json":
            if member not in self._documents:
                self._documents[member] = json_values.parse(data)
            value = json_values.value_at(self._documents[member], inner, wish)
        else:
            value = _parsed(data, form)
        check_guess(value, column.name, column.field, self._declared)
        may_be_blank = form == "npy" and column.field.shape and not column.field.shape[0]
        return [] if may_be_blank and np.shape(value) == (0,) else value


def _parsed(data: bytes, form: str) -> Any:
    if form == "bytes":
        return data
    if form == "text":
        return decoded(data).removeprefix("\ufeff")
    try:
        if form == "number":
            return np.array(int(data.decode("utf-8-sig")), np.int64)
        return to_value(np.lib.format.read_array(io.BytesIO(data)))
    except (ValueError, OverflowError, SyntaxError, TokenError, MemoryError) as error:
        if form == "number":
            raise BadSampleError(
                f"{printable(data[:40])!r} is not a whole number; for names, declare dtype: text"
            ) from None
        raise BadSampleError(f"it is not a NumPy array: {error}") from None


class MemberSurvey:
    """Keeps the first members of each extension, from which a field takes its type."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[bytes]] = defaultdict(list)
        self._example_bytes: Counter[str] = Counter()

    def show(self, extension: str, size: int, read: Callable[[], bytes]) -> None:
        plain, limits = extension.removesuffix(".gz"), self._scan.site.limits
        self._counts[plain] += 1
        if (
            self._counts[plain] <= _MEMBERS_SURVEYED
            and self._example_bytes[plain] < _BYTES_SURVEYED
            and size <= limits.max_record_bytes
            and (form_of(plain) == "npy" or form_of(plain.removesuffix(".zst")) == "json")
        ):
            with contextlib.suppress(BadSampleError):
                data = unpacked(read(), limits) if extension.endswith((".gz", ".zst")) else read()
                self._examples[plain].append(data)
                self._example_bytes[plain] += len(data)

    def column(
        self, name: str, key: str, spec: FieldSpec, extensions: list[str], inner: str
    ) -> Column:
        """The first of `extensions` decides how it is read. `inner` is a key within a JSON."""
        # Releases gave a .zst member's own bytes, so only text and a JSON's keys unpack it.
        form = form_of(extensions[0].removesuffix(".zst" if inner else ""))
        if not inner and spec.dtype in ("text", "bytes"):
            form = spec.dtype
        elif not inner and form in ("text", "json"):
            # Numbers written as text are JSON too.
            form = "json" if spec.dtype else "text"
        field = declare(self._type_of(extensions[0], form, inner, spec), spec)
        return Column(name, key, field, [extensions, form, inner, json_values.wish_of(spec, field)])

    def _type_of(self, extension: str, form: str, inner: str, spec: FieldSpec) -> Field:
        if form == "number":
            return Field(ARRAY, "int64")
        if form in ("text", "bytes"):
            return Field(kind_named(form))
        values = []
        for data in self._examples[extension]:
            with contextlib.suppress(BadSampleError):
                values.append(json_values.parse(data) if form == "json" else _parsed(data, form))
        if form == "json" and (inner or values):
            lacking = f"the first .{extension} members have no key"
            return Survey(values).type_of(inner, spec, lacking)
        if arrays := [value for value in values if isinstance(value, np.ndarray)]:
            return self._type_of_arrays(extension, arrays, spec)
        if not spec.dtype:
            raise SpecError(f"the first .{extension} members hold no numbers; declare dtype: bytes")
        return Field(ARRAY, spec.dtype)

    def _type_of_arrays(self, extension: str, arrays: list[Array], spec: FieldSpec) -> Field:
        # NumPy makes float64 of an empty list, whatever it would have held.
        model = next((array for array in arrays if array.shape != (0,)), arrays[0])
        first, found = (Field(ARRAY, a.dtype.name, (None,) * a.ndim) for a in (arrays[0], model))
        shape = (field := declare(found, spec)).shape or ()
        has_blanks = shape.count(None) > 1 and any(array.shape == (0,) for array in arrays)
        if has_blanks or field != declare(first, spec):
            self._scan.ledger.corrected("an empty .npy member takes its type from the others")
        wider = (a.dtype for a in arrays if a.size and not np.can_cast(a.dtype, model.dtype))
        if not spec.dtype and (dtype := next(wider, None)):
            self._scan.ledger.warn(
                f"the .{extension} members are cast to {model.dtype}, the type of the first, "
                f"though others are {dtype}; declare the dtype that you want"
            )
        return found
