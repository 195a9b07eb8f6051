"""A folder of media whose samples are the rows of Hugging Face's metadata files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._specs.source import Source
from feedline._specs.sources.files import MediaFolder
from feedline._specs.values import listed
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar.columns import ColumnReader
from feedline_service.sources.images.image_files import with_extension
from feedline_service.sources.images.media import medium_of
from feedline_service.sources.images.metadata_table import (
    TABLES,
    declared_files,
    files_field,
    table_of,
)
from feedline_service.sources.reader import Reader, Scan, index_source, open_source
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.finding import locate, size_if_file, walk
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.roots import composed, printable
from feedline_service.storage.site import Site

_ROWS_AT_ONCE = 4096
_File = tuple[bytes, int | None]
"""Its name below the source's path, and its size if it exists."""
_FILES = msgspec.msgpack.Decoder(list[list[_File]])


class MetadataReader(Reader[MediaFolder]):
    """The index holds the table's own, and for each row the files of each column of files."""

    def __init__(self, source: MediaFolder, index: Index, site: Site) -> None:
        super().__init__(source, index, site)
        private = index.summary.private
        self._rows = open_source(Source._parse(private["table"]), index.member(0), site)
        self._file_fields: list[str] = private["file_fields"]

    @classmethod
    def scan(cls, source: MediaFolder, scan: Scan) -> Summary:
        top, tables, others = locate(source.path, scan.site.roots), list[str](), list[str]()
        for folder, names in walk(top, scan.site.roots, scan.ledger):
            for name in names:
                file = f"{folder}/{name}"[len(top) + 1 :]
                (tables if name.lower() in TABLES else others).append(file)
        if not tables:
            raise SpecError(
                f"{source.path!r} holds no {' or '.join(TABLES)} (looked in {printable(top)})"
            )
        table = table_of(source, tables, scan)
        rows, name = index_source(table, replace(scan, index=scan.index.member(0)))
        assert isinstance(rows, ColumnReader)
        found = rows.index.summary
        fields, columns = _fields_of(source, found.fields, tables[0])
        _Files(source, top, others, rows, scan).store(list(columns))
        declared = source._document().get("fields")
        return Summary(
            len(rows),
            fields,
            digest([found.content, declared, scan.index.digest_of_all()]),
            {key: fact for key, fact in found.about.items() if key in ("classes", "warnings")},
            {"members": [name], "table": table._document(), "file_fields": list(columns.values())},
            [source.path, *(os.path.join(source.path, table) for table in tables)],
        )

    @cached_property
    def _top(self) -> str:
        return self.site.roots.locate(self.source.path)

    def _files(self, sample_id: int) -> list[list[_File]]:
        return _FILES.decode(self.index.blob("files", sample_id))

    def _path(self, name: bytes) -> str:
        return os.path.join(self._top, os.fsdecode(name))

    def read(self, sample_id: int, rng: Rng) -> Sample:
        fields = self.index.summary.fields
        try:
            sample = self._rows.read(sample_id, rng)
            for field, files in zip(self._file_fields, self._files(sample_id), strict=True):
                contents = [self.site.file_for(field, self._stored(*file)) for file in files]
                if not (contents or fields[field].shape):
                    raise BadSampleError(f"it names no file for {field!r}")
                sample[field] = contents if fields[field].shape else contents[0]
        except (BadSampleError, ChangedDataError) as error:
            if (row := self._rows.name(sample_id)) == self.name(sample_id):
                raise
            raise type(error)(f"{row}: {error}") from None
        return {name: sample[name] for name in fields}

    def _stored(self, name: bytes, size: int | None) -> WholeFile:
        if size is None:
            raise BadSampleError(f"{printable(name)} was no file when the folder was indexed")
        return WholeFile(self.site.roots, self._path(name), size)

    @property
    def checksum(self) -> str | None:
        return self._rows.checksum

    def indexed_values(self, field: str) -> Iterable[Any] | None:
        return None if field in self._file_fields else self._rows.indexed_values(field)

    def stamp(self, sample_id: int) -> int | None:
        paths = (self._path(name) for files in self._files(sample_id) for name, _ in files)
        stamps = (self._rows.stamp(sample_id), self.site.roots.stamp(*paths))
        return None if None in stamps else xxh3_64_intdigest(repr(stamps).encode())

    def name(self, sample_id: int) -> str:
        """That of its first file."""
        if files := self._files(sample_id)[0]:
            return os.path.join(self.source.path, printable(files[0][0]))
        return self._rows.name(sample_id)


def _fields_of(source: MediaFolder, stored: Fields, table: str) -> tuple[Fields, dict[str, str]]:
    """The source's fields, and which of the table's name the files of which."""
    declared, (own, noun, _) = declared_files(source), medium_of(source)
    named = ((key, files_field(key, own)) for key in stored if stored[key].kind is TEXT)
    columns = {key: key for key in declared} if source.fields else {k: n for k, n in named if n}
    if not columns:
        raise SpecError(
            f"{printable(table)} needs a column file_name with each {noun}'s path, or else "
            f"fields: {{{own}: <column>}}; it has {', '.join(stored)}"
        )
    fields: Fields = {}
    for key, field in stored.items():
        if (name := columns.get(key, key)) in fields:
            raise SpecError(f"two columns of {printable(table)} give {name!r}; pick them in fields")
        spec = declared.get(key, FieldSpec()).model_copy(update={"dtype": None})
        fields[name] = declare(Field(BYTES, shape=field.shape), spec) if key in columns else field
    return fields, dict(sorted(columns.items(), key=lambda pair: (pair[1] != own, pair[1])))


class _Files:
    """Finds the files that the rows name, and accounts for the folder's others."""

    def __init__(
        self, source: MediaFolder, top: str, present: list[str], rows: ColumnReader[Any], scan: Scan
    ) -> None:
        self._source, self._top, self._rows, self._scan = source, top, rows, scan
        self._present = dict.fromkeys(present)
        self._spelt = {composed(name): name for name in present if not name.isascii()}
        self._real_folder = lru_cache(1 << 16)(scan.site.roots.follow)
        self._named: set[str] = set()
        self._missing, self._first_missing = 0, ""

    def store(self, columns: list[str]) -> None:
        rows, ledger = self._encoded(columns), self._scan.ledger
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            self._scan.index.extend_blobs("files", some)
        if self._missing and not self._named:
            raise SpecError(
                f"none of the files that the metadata names exists, from {self._first_missing} on; "
                "a file_name is a path from the folder that the metadata file is in"
            )
        if self._missing:
            ledger.warn(
                f"{self._missing:,} file(s) do not exist, such as that of {self._first_missing}"
            )
        if len(self._rows) != self._source.limit:
            others = [name for name in self._present if name not in self._named]
            _, noun, extensions = medium_of(self._source)
            if unnamed := with_extension(extensions, self._top, others, ledger):
                reason, first = f"{noun}s that the metadata does not name", printable(unnamed[0])
                ledger.leave_out(reason, first, len(unnamed))
                ledger.warn(f"left out {len(unnamed):,} {reason}, such as {first}")

    def _encoded(self, columns: list[str]) -> Iterator[bytes]:
        for row, cells in enumerate(zip(*map(self._rows.indexed_values, columns), strict=True)):
            files = [[self._file(row, cell) for cell in listed(each) if cell] for each in cells]
            yield msgspec.msgpack.encode(files)

    def _file(self, row: int, cell: str) -> _File:
        own = os.path.dirname(
            self._rows.spans.path(row).removeprefix(self._source.path).lstrip("/")
        )
        name = os.path.normpath(os.path.join(own, cell.replace("\\", "/")))
        if name not in self._present:
            name = self._spelt.get(composed(name), name)
        folder, base = os.path.split(os.path.join(self._top, name))
        try:
            roots = self._scan.site.roots
            size = (
                None if "\0" in name else size_if_file(f"{self._real_folder(folder)}/{base}", roots)
            )
        except SpecError as error:
            raise SpecError(f"{self._rows.name(row)}: {error}") from None
        if size is None:
            self._missing += 1
            place = f"{self._rows.name(row)} (looked for {printable(f'{folder}/{base}')})"
            self._first_missing = self._first_missing or place
        else:
            self._named.add(name)
        return os.fsencode(name), size
