"""Rows of NumPy arrays. A .npy file is read where it lies; the rest is copied into the index."""

import contextlib
import math
import os
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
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
from feedline_service.sources.columnar.array_shards import (
    Arranged,
    Stored,
    arranged,
    check_paired,
    with_rows,
)
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.finding import find_files
from feedline_service.storage.index import Summary
from feedline_service.storage.mapped import MappedFile
from feedline_service.storage.roots import is_remote, printable


class ArraysReader(Reader[Arrays], reads=Arrays):
    @classmethod
    def scan(cls, source: Arrays, scan: Scan) -> Summary:
        stored = _in_memory(source) if source.path is None else _in_files(source, scan)
        columns: dict[str, Any] = {}
        fields, lengths, picked = {}, {}, {}
        for name, spec in (source.fields or dict.fromkeys(stored, FieldSpec())).items():
            # One array needs no key, whatever its file is called.
            key = spec.key or (name if len(stored) > 1 else next(iter(stored)))
            if key not in stored:
                raise SpecError(f"there is no array {key!r}; {suggest(key, stored)}")
            if any(not part.shape or part.dtype.hasobject for part in stored[key]):
                raise SpecError(f"{key!r} is not rows of numbers or text; pick arrays with fields")
            parts = with_rows(stored[key])
            row = to_value(np.broadcast_to(np.zeros((), parts[0].dtype), parts[0].shape[1:]))
            fields[name], lengths[name] = (
                declare(field_of(row), spec),
                sum(p.shape[0] for p in parts),
            )
            columns[name] = _column(parts, spec, f"column{len(fields)}", scan)
            picked[key] = stored[key]
        for key in sorted(stored.keys() - picked):
            scan.ledger.leave_out("arrays that fields does not name", key, len(stored[key]))
        check_paired(picked)
        if len(set(lengths.values())) > 1:
            raise SpecError(f"the arrays differ in length: {lengths}; pick some with fields")
        content = digest([[name, *_identity(column)] for name, column in columns.items()])
        return Summary(min(lengths.values()), fields, content, private=columns)

    @cached_property
    def _columns(self) -> dict[str, tuple[Callable[[int], Array], FieldSpec]]:
        return {
            name: (self._row_reader(column), FieldSpec._parse(column["spec"]))
            for name, column in self.index.summary.private.items()
        }

    def _row_reader(self, column: Mapping[str, Any]) -> Callable[[int], Array]:
        if "shards" in column:
            return partial(
                _in_shards, list(map(self._row_reader, column["shards"])), column["firsts"]
            )
        dtype, shape, roots = np.dtype(column["dtype"]), column["row"], self.site.roots
        row_bytes = math.prod(shape) * dtype.itemsize
        if "path" not in column:
            flat = self.index[column["array"]][column.get("start", 0) :]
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
        parts = (part for column in columns for part in column.get("shards", [column]))
        paths = [part["path"] for part in parts if "path" in part]
        return {path: self.site.roots.locate(path) for path in paths}

    @cached_property
    def is_remote(self) -> bool:
        return any(map(is_remote, self._located.values()))

    def stamp(self, sample_id: int) -> int | None:
        parts = (_part_at(column, sample_id)[0] for column in self.index.summary.private.values())
        paths = dict.fromkeys(self._located[part["path"]] for part in parts if "path" in part)
        return self.site.roots.stamp(*paths)

    @cached_property
    def reads_stacks(self) -> bool:
        """Not from shards: a task's rows would seldom share one, and each map holds a file open."""
        return not self.is_remote and all(
            "shards" not in column and np.dtype(column["dtype"]).kind in "biuf"
            for column in self.index.summary.private.values()
        )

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
        part, row = _part_at(next(iter(self.index.summary.private.values())), sample_id)
        return f"row {row} of {part.get('name') or self.source.path or 'the arrays'}"


def _column(parts: list[Stored], spec: FieldSpec, name: str, scan: Scan) -> dict[str, Any]:
    if len(parts) > 1:
        shards = [
            _column([part], FieldSpec(), name, scan)
            | {"name": printable(os.path.basename(part.path))}
            for part in parts
        ]
        firsts = list(accumulate((part.shape[0] for part in parts[:-1]), initial=0))
        return {"spec": spec._document(), "firsts": firsts, "shards": shards}
    (array,) = parts
    column = {"dtype": array.dtype.str, "row": array.shape[1:], "spec": spec._document()}
    return column | (array.in_place or _copy(array, name, scan))


def _identity(column: Mapping[str, Any]) -> list[Any]:
    """All but where its files lie."""
    facts = [fact for key, fact in column.items() if key not in ("path", "shards")]
    return facts + list(map(_identity, column.get("shards", ())))


def _part_at(column: Mapping[str, Any], row: int) -> tuple[Mapping[str, Any], int]:
    """The shard that holds a row, or else the whole column, and the row's number there."""
    if "shards" not in column:
        return column, row
    number = bisect_right(column["firsts"], row) - 1
    return column["shards"][number], row - column["firsts"][number]


def _in_shards(readers: list[Callable[[int], Array]], firsts: list[int], row: int) -> Array:
    number = bisect_right(firsts, row) - 1
    return readers[number](row - firsts[number])


def _copy(array: Stored, name: str, scan: Scan) -> dict[str, Any]:
    scan.check_spool(math.prod(array.shape) * array.dtype.itemsize)
    start = scan.index.size_of(name)  # Shards follow one another.
    scan.index.extend(name, array.load().ravel().view(np.uint8), np.uint8)
    return {
        "array": name,
        "content": scan.index.digest_of(name),
        **({"start": start} if start else {}),
    }


def _in_memory(source: Arrays) -> Arranged:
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
    return {
        key: [Stored(key, a.dtype, a.shape, partial(np.asarray, a))] for key, a in arrays.items()
    }


def _in_files(source: Arrays, scan: Scan) -> Arranged:
    roots, ledger = scan.site.roots, scan.ledger
    files = find_files(listed(source.path), roots, _is_numpy, ledger, end_to_end=False)
    found = [array for file in files for array in _arrays_of(os.path.join(*file), scan)]
    if not found:
        raise SpecError("there are no arrays")
    return arranged(
        found, [spec.key or name for name, spec in (source.fields or {}).items()], ledger
    )


def _is_numpy(name: str) -> bool:
    return name.endswith((".npy", ".npz"))


def _arrays_of(path: str, scan: Scan) -> Iterator[Stored]:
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
                for member in archive.namelist():
                    if not _is_numpy(member):
                        scan.ledger.leave_out("members that are no arrays", printable(member))
                        continue
                    shape, _, dtype = _header(archive.open(member))
                    yield Stored(member[:-4], dtype, shape, partial(load, member), path)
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
        in_place = None if by_column else place
        yield Stored(printable(stem), dtype, shape, partial(load, None), path, in_place)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
