"""Rows of NumPy arrays. A .npy file is read where it lies; the rest is copied into the index."""

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np

from feedline._errors import DataError, FeedlineError, SpecError
from feedline._specs.explain import suggest
from feedline._specs.field_spec import FieldSpec
from feedline._specs.values import listed
from feedline._wire.tensors import Array
from feedline.sources import Arrays
from feedline_service.core.digests import digest
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.fields.values import conform, declare, field_of, to_value
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.finding import find_files
from feedline_service.storage.index import Summary
from feedline_service.storage.mapped import MappedFile
from feedline_service.storage.roots import is_remote, printable


@dataclass(frozen=True)
class _Stored:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    load: Callable[[], Array]
    in_place: dict[str, Any] | None = None
    """The file, if rows can be read straight from it."""


class ArraysReader(Reader[Arrays], reads=Arrays):
    @classmethod
    def scan(cls, source: Arrays, scan: Scan) -> Summary:
        stored = _in_memory(source) if source.path is None else _in_files(source, scan)
        columns, fields, lengths = {}, {}, {}
        for name, spec in (source.fields or dict.fromkeys(stored, FieldSpec())).items():
            # One array needs no key, whatever its file is called.
            key = spec.key or (name if len(stored) > 1 else next(iter(stored)))
            if key not in stored:
                raise SpecError(f"there is no array {key!r}; {suggest(key, stored)}")
            array = stored[key]
            if not array.shape or array.dtype.hasobject:
                raise SpecError(f"{key!r} is not rows of numbers or text; pick arrays with fields")
            row = to_value(np.broadcast_to(np.zeros((), array.dtype), array.shape[1:]))
            fields[name], lengths[name] = declare(field_of(row), spec), array.shape[0]
            columns[name] = {
                "dtype": array.dtype.str,
                "row": array.shape[1:],
                "spec": spec._document(),
            }
            columns[name] |= array.in_place or _copy(array, f"column{len(columns)}", scan)
        if len(set(lengths.values())) > 1:
            raise SpecError(f"the arrays differ in length: {lengths}; pick some with fields")
        content = digest(
            [[name, *(v for k, v in c.items() if k != "path")] for name, c in columns.items()]
        )
        return Summary(min(lengths.values()), fields, content, private=columns)

    @cached_property
    def _columns(self) -> dict[str, tuple[Callable[[int], Array], FieldSpec]]:
        return {
            name: (self._row_reader(column), FieldSpec._parse(column["spec"]))
            for name, column in self.index.summary.private.items()
        }

    def _row_reader(self, column: Mapping[str, Any]) -> Callable[[int], Array]:
        dtype, shape, roots = np.dtype(column["dtype"]), column["row"], self.site.roots
        row_bytes = math.prod(shape) * dtype.itemsize
        if "path" not in column:
            flat = self.index[column["array"]]
            return lambda row: (
                flat[row * row_bytes : (row + 1) * row_bytes].view(dtype).reshape(shape)
            )
        path = roots.locate(column["path"])

        def read(row: int) -> Array:
            data = roots.read(path, column["size"], column["start"] + row * row_bytes, row_bytes)
            return np.frombuffer(data, dtype).reshape(shape)

        return read

    def read(self, sample_id: int, rng: Rng) -> Sample:
        return {
            name: conform(to_value(read_row(sample_id)), spec, name)
            for name, (read_row, spec) in self._columns.items()
        }

    @cached_property
    def _located(self) -> dict[str, str]:
        columns = self.index.summary.private.values()
        paths = [column["path"] for column in columns if "path" in column]
        return {path: self.site.roots.locate(path) for path in paths}

    @cached_property
    def is_remote(self) -> bool:
        return any(map(is_remote, self._located.values()))

    def stamp(self, sample_id: int) -> int | None:
        return self.site.roots.stamp(*self._located.values())

    @cached_property
    def reads_stacks(self) -> bool:
        stored = (np.dtype(column["dtype"]) for column in self.index.summary.private.values())
        return not self.is_remote and all(dtype.kind in "biuf" for dtype in stored)

    def read_stack(self, ids: Sequence[int]) -> Sample:
        stack = {}
        for name, column in self.index.summary.private.items():
            field, rows = self.index.summary.fields[name], self._raw_rows(column, ids)
            values = conform(to_value(rows.view(column["dtype"])), self._dtype_specs[name], name)
            stack[name] = values.reshape(len(ids), *field.shape or ())
        return stack

    @cached_property
    def _dtype_specs(self) -> dict[str, FieldSpec]:
        return {name: FieldSpec(dtype=spec.dtype) for name, (_, spec) in self._columns.items()}

    def _raw_rows(self, column: Mapping[str, Any], ids: Sequence[int]) -> Array:
        size = math.prod(column["row"]) * np.dtype(column["dtype"]).itemsize
        if "path" in column:
            flat = self._maps[column["path"]].view()[column["start"] :]
        else:
            flat = self.index[column["array"]]
        return flat[: self.index.summary.samples * size].reshape(-1, size).take(ids, axis=0)

    @cached_property
    def _maps(self) -> dict[str, MappedFile]:
        columns = self.index.summary.private.values()
        sizes = {column["path"]: column["size"] for column in columns if "path" in column}
        return {
            path: MappedFile(self.site.roots, real, sizes[path])
            for path, real in self._located.items()
        }

    def name(self, sample_id: int) -> str:
        return f"row {sample_id} of {self.source.path or 'the arrays'}"


def _copy(array: _Stored, name: str, scan: Scan) -> dict[str, Any]:
    scan.check_spool(math.prod(array.shape) * array.dtype.itemsize)
    scan.index.extend(name, array.load().ravel().view(np.uint8), np.uint8)
    return {"array": name, "content": scan.index.digest_of(name)}


def _in_memory(source: Arrays) -> dict[str, _Stored]:
    data = source.data
    if not isinstance(data, Mapping):
        members = data if isinstance(data, tuple) else (data,)
        names = list(source.fields or (f"column_{number}" for number in range(len(members))))
        if len(names) != len(members):
            raise SpecError(f"fields has {len(names)} names for {len(members)} arrays")
        data = dict(zip(names, members, strict=True))
    try:
        arrays = {str(key): np.asarray(values) for key, values in data.items()}
    except ValueError:
        raise SpecError("rows of different shapes are no array; use sources.Generator") from None
    if not arrays:
        raise SpecError("there are no arrays")
    return {key: _Stored(a.dtype, a.shape, partial(np.asarray, a)) for key, a in arrays.items()}


def _in_files(source: Arrays, scan: Scan) -> dict[str, _Stored]:
    stored: dict[str, _Stored] = {}
    files = find_files(
        listed(source.path), scan.site.roots, _is_numpy, scan.ledger, end_to_end=False
    )
    for base, relative in files:
        for key, array in _arrays_of(os.path.join(base, relative), scan):
            if stored.setdefault(key, array) is not array:
                raise SpecError(f"two files hold an array named {key!r}; list only one in path")
    return stored


def _is_numpy(name: str) -> bool:
    return name.endswith((".npy", ".npz"))


def _arrays_of(path: str, scan: Scan) -> Iterator[tuple[str, _Stored]]:
    @contextlib.contextmanager
    def opened() -> Iterator[BinaryIO]:
        try:
            with scan.open(path) as file:
                yield file
        except FeedlineError:
            raise
        except (
            ValueError,
            EOFError,
            SyntaxError,
            TokenError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise DataError(
                f"{printable(path)} is not a whole .npy or .npz file: {error}"
            ) from None

    def load(key: str | None) -> Array:
        with opened() as file:
            return np.asarray(np.load(file) if key is None else np.load(file)[key])

    with opened() as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                for member in filter(_is_numpy, archive.namelist()):
                    shape, _, dtype = _header(archive.open(member))
                    yield member[:-4], _Stored(dtype, shape, partial(load, member))
            return
        file.seek(0)
        shape, by_column, dtype = _header(file)
        place: dict[str, Any] = {
            "path": path,
            "start": file.tell(),
            "size": file.seek(0, os.SEEK_END),
        }
        if (
            place["start"] + math.prod(shape) * dtype.itemsize > place["size"]
            and not dtype.hasobject
        ):
            raise ValueError("it ends early")
        stem = os.path.splitext(os.path.basename(path))[0]
        yield (
            printable(stem),
            _Stored(dtype, shape, partial(load, None), None if by_column else place),
        )


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
