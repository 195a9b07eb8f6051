"""Files in folders that make samples together, as a shard's members do."""

import os
import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from feedline._errors import DataError, SpecError
from feedline._specs.field_spec import FieldSpec
from feedline.sources import Paired
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar.columns import Column, ColumnReader, with_columns
from feedline_service.sources.columnar.members import (
    SAMPLE_KEY,
    MemberSurvey,
    SampleMembers,
    form_of,
    stays_unread,
    unpacked,
)
from feedline_service.sources.names import Name
from feedline_service.sources.reader import Scan, placed_at
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.finding import locate, size_of
from feedline_service.storage.index import Summary
from feedline_service.storage.pairing import File, Pairing
from feedline_service.storage.patterns import Captures, Pattern
from feedline_service.storage.roots import is_remote, joined, printable

_WITHIN_JSON = re.compile(r"(.*\.jso?n(?:\.gz|\.zst)?+)\.([^/*]+)", re.IGNORECASE)


class PairedReader(ColumnReader[Paired], reads=Paired):
    @classmethod
    def scan(cls, source: Paired, scan: Scan) -> Summary:
        top, patterns = locate(source.path, scan.site.roots), {}
        for name, spec in source.fields.items():
            if (key := spec.key or name) != SAMPLE_KEY:
                with placed_at("fields", name):
                    patterns[name] = Pattern(_parts_of(key)[0])
        if not patterns:
            raise SpecError("fields needs a pattern, such as image: images/*.jpg")
        pairing = Pairing(top, patterns, scan.site.roots, scan.ledger)
        groups = pairing.groups()[: source.limit]
        # Not the first as written, since tools reorder a map's keys.
        leader = "image" if "image" in patterns else min(patterns)
        keys = (max((file.captures for file in each.values()), key=_depth) for each in groups)
        scan.index.extend_blobs("keys", (str(key).encode() for key in keys))
        columns, arrays = [], {name: f"files{n}" for n, name in enumerate(sorted(patterns))}
        for name, spec in source.fields.items():
            if name in patterns:
                with placed_at("fields", name):
                    files = [group[name] for group in groups]
                    columns.append(_store(name, spec, files, arrays[name], scan))
            else:
                columns.append(Column(name, SAMPLE_KEY, declare(Field(TEXT), spec)))
        private = {
            "arrays": arrays,
            "leader": leader,
            "is_remote": any(map(is_remote, pairing.listings)),
        }
        found = Summary(len(groups), {}, "", private=private, watched=list(pairing.listings))
        return with_columns(found, columns, scan.index.digest_of_all())

    @cached_property
    def is_remote(self) -> bool:
        return bool(self.index.summary.private["is_remote"])

    @cached_property
    def _top(self) -> str:
        return self.site.roots.locate(self.source.path)

    @cached_property
    def _arrays(self) -> dict[str, str]:
        return dict(self.index.summary.private["arrays"])

    def _file(self, field: str, sample_id: int) -> str:
        return os.fsdecode(self.index.blob(self._arrays[field], sample_id))

    def values(self, sample_id: int, columns: list[Column]) -> Iterator[Any]:
        parsing, files = SampleMembers(self.source.fields, self.site.limits), dict[str, bytes]()
        for column in columns:
            if not column.how:
                yield self.index.blob("keys", sample_id).decode()
                continue
            name = self._file(column.name, sample_id)
            size = self.index[f"{self._arrays[column.name]}.sizes"].item(sample_id)
            stored = WholeFile(self.site.roots, joined(self._top, name), size)
            if stays_unread(column, size, is_packed := name.lower().endswith(".gz"), self.site):
                yield stored
                continue
            try:
                if name not in files:
                    data = bytes(stored)
                    files[name] = unpacked(data, self.site.limits) if is_packed else data
                yield parsing.value(column, name, files[name])
            except (BadSampleError, ChangedDataError) as error:
                raise type(error)(f"in {printable(name)}, {error}") from None

    def stamp(self, sample_id: int) -> int | None:
        names = (self._file(field, sample_id) for field in self._arrays)
        return self.site.roots.stamp(*(joined(self._top, name) for name in names))

    def name(self, sample_id: int) -> str:
        return joined(self.source.path, self.portable_name(sample_id).own)

    def portable_name(self, sample_id: int) -> Name:
        return Name(printable(self._file(self.index.summary.private["leader"], sample_id)))


def _parts_of(key: str) -> tuple[str, str]:
    """The pattern, and the key within a JSON that follows it, as in `*.json.width`."""
    found = _WITHIN_JSON.fullmatch(key)
    return (found[1], found[2]) if found else (key, "")


def _depth(captures: Captures) -> int:
    return len(captures.folders)


def _extension_of(name: str) -> str:
    """With the .gz or .zst that may follow it."""
    stem = (name := os.path.basename(name).lower()).removesuffix(".gz").removesuffix(".zst")
    return os.path.splitext(stem)[1][1:] + name[len(stem) :]


def _store(name: str, spec: FieldSpec, files: list[File], array: str, scan: Scan) -> Column:
    roots, survey, sizes = scan.site.roots, MemberSurvey(scan), []
    first_of_form: dict[str, File] = {}
    for count, file in enumerate(files, 1):
        sizes.append(size := size_of(file.path, roots))
        extension = _extension_of(file.name)
        survey.show(extension, size, partial(scan.site.read_file, file.path))
        first_of_form.setdefault(form_of(extension.removesuffix(".gz")), file)
        scan.report(count)
    if len(first_of_form) > 1 and spec.dtype not in ("text", "bytes"):
        unlike = " and ".join(printable(file.name) for file in first_of_form.values())
        raise DataError(
            f"the files of {name!r} are of several kinds, such as {unlike}; end its pattern with "
            "an extension, or declare dtype: bytes"
        )
    scan.index.extend_blobs(array, (os.fsencode(file.name) for file in files))
    scan.index.extend(f"{array}.sizes", sizes)
    key, extension = spec.key or name, _extension_of(files[0].name).removesuffix(".gz")
    return survey.column(name, key, spec, [extension], _parts_of(key)[1])
