"""CSV tables of paths and labels."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.field_spec import FieldSpec
from feedline.sources import Csv
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar.columns import (
    WHOLE_RECORD,
    Column,
    no_such_key,
    usual,
    wanted,
    with_columns,
)
from feedline_service.sources.columnar.csv_layout import is_image_path, letters_of
from feedline_service.sources.columnar.csv_numbers import Tally, number_in
from feedline_service.sources.columnar.csv_rows import OPEN_QUOTE, QUOTE_ADVICE, Row
from feedline_service.sources.columnar.csv_tables import SPACES_KEPT, Table
from feedline_service.sources.columnar.file_columns import FileColumn, folder_of, with_slashes
from feedline_service.sources.columnar.label_doubts import Repeats
from feedline_service.sources.columnar.labels import MOST_CLASSES, composed, number_classes
from feedline_service.sources.columnar.resolving import CopiedTableReader, Meaning, Resolver
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Spans, Stretch, scan_spans, with_extension
from feedline_service.storage.index import IndexWriter, Summary

_PATH_NAMES = ("image", "img", "imagepath", "imgpath", "imagefile", "filepath", "path")
_FILE_NAMES = ("filename", "file", "imagename")
_LABEL_NAMES = ("label", "labels", "class", "classname", "classid", "category", "target")
_PROSE_NAMES = ("caption", "text", "title", "description", "prompt", "comment")
_TEXT_NAMES = (*_PROSE_NAMES, "split")
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 4096, 1 << 22
_MOST_WARNINGS = 10


class CsvReader(CopiedTableReader[Csv], reads=Csv):
    @classmethod
    def scan(cls, source: Csv, scan: Scan) -> Summary:
        tables = _Tables(source, scan)
        found = scan_spans(
            source.path,
            scan,
            source.limit,
            is_data=with_extension(".csv", ".tsv"),
            split=tables.split,
            digests_values=True,
        )
        return tables.summary(found) if found.samples else found

    def _stored_meanings(self) -> dict[str, Meaning]:
        files = {c.name: Meaning("file", c.how[0]) for c in self.columns if c.how[1] == "file"}
        return files | super()._stored_meanings()

    def values(self, sample_id: int, columns: list[Column]) -> Iterator[Any]:
        if fault := self.index.blob("faults", sample_id).decode():
            raise BadSampleError(QUOTE_ADVICE if fault == OPEN_QUOTE else fault)
        for column in columns:
            name, form, detail = column.how
            cell = self.index.blob(name, sample_id).decode()
            try:
                if form in ("text", "file"):
                    yield cell
                elif not cell:
                    raise BadSampleError("is empty")
                elif form == "number":
                    yield number_in(cell, detail)
                elif cell in detail:
                    yield np.array(detail[cell])
                else:
                    raise BadSampleError(f"is {cell!r}, which class_indexing does not name")
            except BadSampleError as error:
                raise BadSampleError(f"the column {column.key!r} {error}") from None


def _files_as_bytes(source: Csv) -> Csv:
    """A cell is always text, so here `dtype: bytes` reads a file too."""
    fields = {
        name: spec.model_copy(update={"dtype": "bytes"}) if spec.dtype == "file" else spec
        for name, spec in (source.fields or {}).items()
    }
    return source.model_copy(update={"fields": fields or None})


@dataclass
class _Cells:
    """One field, and what its column has held so far."""

    name: str
    key: str
    spec: FieldSpec
    array: str
    filled: int = 0
    tally: Tally = field(default_factory=Tally)
    distinct: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    """Those of `distinct` that are in a row whose files exist."""
    spaced: str | None = None
    """Once a cell has spaces within its quotes: the array that keeps them, as text needs."""

    @property
    def is_files(self) -> bool:
        return self.spec.dtype == "bytes" or (self.name == "image" and not self.spec.dtype)

    @property
    def is_label(self) -> bool:
        return self.name == "label" and self.spec.dtype not in ("text", "bytes")

    @property
    def is_surely_text(self) -> bool:
        is_prose = self.key in _PROSE_NAMES and self.name not in ("image", "label")
        return self.spec.dtype == "text" or (is_prose and not self.spec.dtype)


class _Tables:
    def __init__(self, source: Csv, scan: Scan) -> None:
        self._resolver = Resolver(source := _files_as_bytes(source), scan)
        self._source, self._scan, self._rows = self._resolver.as_stored(source), scan, 0
        self._columns: list[_Cells] = []
        self._files: dict[str, FileColumn] = {}
        self._warnings: list[str] = []
        self._repeats = Repeats()
        self._met: set[str] = set()  # The `letters_of` each column so far.

    def split(self, file: Stretch) -> Iterator[Spans]:
        keys = [spec.key or name for name, spec in (self._source.fields or {}).items()]
        known = {*map(letters_of, keys), *_PATH_NAMES, *_FILE_NAMES, *_LABEL_NAMES, *_TEXT_NAMES}
        table = Table(file, self._source, known, self._scan.ledger)
        kept = islice(table.rows(), self._source.limit and self._source.limit - self._rows)
        while rows := list(islice(kept, _ROWS_AT_ONCE)):
            self._columns = self._columns or self._choose(table, file.name)
            self._note_columns(table, file.name)
            self._store(rows, table, file)
            self._rows += len(rows)
            if self._rows == self._source.limit:  # The scan will not ask for more.
                self._warnings += table.warnings()
            yield Spans.of_rows(np.array([row.line for row in rows]))
        self._warnings += table.warnings()

    def _choose(self, table: Table, file: str) -> list[_Cells]:
        chosen = wanted(self._source.fields, table.names, _aliases(table))
        return [
            _Cells(name, key, FieldSpec(dtype="text"), f"column{number}")
            if key == WHOLE_RECORD
            else _Cells(name, table.names[_place_of(key, table, file)], spec, f"column{number}")
            for number, (name, key, spec) in enumerate(chosen)
        ]

    def _note_columns(self, table: Table, file: str) -> None:
        late = [name for name in table.names if name and letters_of(name) not in self._met]
        if late and self._rows and not self._source.fields:
            self._warnings.append(
                f"left out, since the first file lacks them: {', '.join(late[:20])} of {file}"
            )
        self._met.update(map(letters_of, late))

    def _store(self, rows: list[Row], table: Table, file: Stretch) -> None:
        index, has_files = self._scan.index, np.ones(len(rows), bool)
        labels: list[tuple[_Cells, list[str]]] = []
        for column in self._columns:
            if column.key == WHOLE_RECORD:
                index.extend_blobs(column.array, (_as_json(row, table) for row in rows))
                continue
            place = _place_of(column.key, table, file.name)
            cells = [row.cell(place) for row in rows]
            if column.is_files:
                cells = list(map(with_slashes, cells))
                has_files &= self._store_sizes(column, cells, rows, file)
            elif column.is_surely_text:
                spaced = [row.text(place) for row in rows]
                column.spaced = column.array if spaced != cells else column.spaced
                cells = spaced
                if column.name in self._resolver.keys:
                    values = [None if row.fault else row.cell(place) for row in rows]
                    self._resolver.add(column.name, values, file.path, [row.line for row in rows])
            else:
                self._store_spaced(column, cells, [row.text(place) for row in rows])
                cells = list(map(composed, cells)) if column.is_label else cells
                good = ["" if row.fault else cell for cell, row in zip(cells, rows, strict=True)]
                column.tally.add(good, table.separator)
                labels += [(column, good)] if column.is_label else []
            column.filled += sum(map(bool, cells))
            index.extend_blobs(column.array, (cell.encode() for cell in cells))
        for column, cells in labels:
            if len(column.distinct) <= MOST_CLASSES:
                column.distinct.update(filter(None, cells))
                column.used.update(compress(cells, has_files))
        index.extend_blobs("faults", (row.fault.encode() for row in rows))
        self._scan.check_spool()

    def _store_sizes(
        self, column: _Cells, cells: list[str], rows: list[Row], file: Stretch
    ) -> list[bool]:
        """Gives which of the files exist."""
        if column.name not in self._files:
            self._files[column.name] = FileColumn(column.array, self._source.root, self._scan)
        good = ["" if row.fault else cell for cell, row in zip(cells, rows, strict=True)]
        exist = self._files[column.name].add(good, file.path, [row.line for row in rows])
        # A picture with several captions is rightly listed several times.
        if column.name == "image" and any(each.is_label for each in self._columns):
            folder = folder_of(self._source.root, file.path)
            paths = [os.path.normpath(f"{folder}/{cell}") for cell in compress(cells, exist)]
            self._repeats.add(file.name, [row.line for row in compress(rows, exist)], paths)
        return exist

    def _store_spaced(self, column: _Cells, cells: list[str], spaced: list[str]) -> None:
        """Beside the plain cells, since only the last row settles whether the column is text."""
        if not column.spaced and spaced != cells:
            column.spaced = f"{column.array}.spaced"
            if self._rows:
                _copy_blobs(self._scan.index, column.array, column.spaced)
        if column.spaced:
            self._scan.index.extend_blobs(column.spaced, (cell.encode() for cell in spaced))

    def summary(self, found: Summary) -> Summary:
        chosen, warnings = self._columns, self._warnings[:_MOST_WARNINGS]
        if not self._source.fields:
            keys, rare = usual({each.key: each.filled for each in chosen}, found.samples)
            warnings += rare
            chosen = [each for each in chosen if each.key in keys]
        columns, arrays, classes = [], ["faults.ends"], dict[str, int]()
        for cells in chosen:
            form, detail, stored = self._settle(cells, warnings)
            array = cells.array
            if form == "text" and cells.spaced:
                array = cells.spaced
                self._scan.ledger.corrected(SPACES_KEPT)
            how = [array, form, detail]
            columns.append(Column(cells.name, cells.key, declare(stored, cells.spec), how))
            arrays += [array, f"{array}.ends"]
            arrays += [f"{array}.sizes"] if form == "file" else []
            classes = detail if form == "class" else classes
        warnings += self._repeats.warnings()
        if self._source.class_indexing and not (classes or self._resolver.numbers_classes):
            raise SpecError("class_indexing needs a field named label; pick its column in fields")
        found.private["is_remote"] = any(each.is_remote for each in self._files.values())
        content = [self._scan.index.digest_of(*arrays), classes, self._source.decimal]
        found = with_columns(found, columns, content, classes=classes, warnings=warnings)
        return self._resolver.amended(found)

    def _settle(self, cells: _Cells, warnings: list[str]) -> tuple[str, Any, Field]:
        """How to parse a column, what that needs, and the type that it gives."""
        if cells.is_files:
            warnings += self._files[cells.name].warnings(cells.key)
            return "file", None, Field(BYTES)
        tally, dtype = cells.tally, cells.spec.dtype
        given = self._source.class_indexing
        is_numbers = tally.is_numbers(is_label=cells.is_label)
        if cells.is_label and (given or not (is_numbers or dtype == "bool")):
            classes, doubts = number_classes(cells.key, cells.distinct, cells.used, given)
            warnings += doubts
            return "class", classes, Field(ARRAY, "int64")
        if dtype == "text" or not (dtype or (is_numbers and cells.key not in _PROSE_NAMES)):
            return "text", None, Field(TEXT)
        if cells.is_label and tally.maybe_list and not (dtype or self._source.decimal):
            raise DataError(
                f"the column {cells.key!r} has {tally.maybe_list!r}, which could be a fraction or "
                'several labels; give decimal: "," or, in its field, separator: ","'
            )
        if not self._source.decimal and (doubt := tally.doubt()):
            raise DataError(
                f"the column {cells.key!r} has {doubt!r}, which could be a fraction or thousands; "
                'name the decimal mark with decimal: "." or decimal: ","'
            )
        mark = self._source.decimal or tally.decimal_mark()
        return "number", mark, Field(ARRAY, tally.dtype(mark, is_label=cells.is_label))


def _as_json(row: Row, table: Table) -> bytes:
    """Its cells that are not empty, as text, under their columns' names in lower case too."""
    cells = {name: text for n, name in enumerate(table.names) if (text := row.text(n))}
    return json.dumps({name.lower(): text for name, text in cells.items()} | cells).encode()


def _copy_blobs(index: IndexWriter, name: str, copy: str) -> None:
    for suffix, dtype in (("", np.uint8), (".ends", np.int64)):
        with index.reopen(name + suffix) as file:
            while block := file.read(_BYTES_AT_ONCE):
                index.extend(copy + suffix, np.frombuffer(block, dtype), dtype)


def _place_of(key: str, table: Table, file: str) -> int:
    places = [n for n, name in enumerate(table.names) if letters_of(name) == letters_of(key)]
    if not places:
        raise no_such_key(f"{file} has no column", key, filter(None, table.names))
    if len(places) > 1:
        raise DataError(f"{file} has {len(places)} columns named {key!r}; rename all but one")
    return places[0]


def _aliases(table: Table) -> dict[str, str]:
    """The columns that `image` and `label` stand for."""
    names = {letters_of(name): name for name in table.names if name}
    paths = Counter(
        name
        for row in table.first_rows
        for name, cell in zip(table.names, row.cells, strict=False)
        if name and is_image_path(cell)
    )
    named = [names[each] for each in (*_PATH_NAMES, *_FILE_NAMES) if each in names]
    images = [name for name in named if name in paths]
    images += [name for name in paths if paths[name] * 2 >= len(table.first_rows)]
    images += [names[each] for each in _PATH_NAMES if each in names]
    labels = [names[each] for each in _LABEL_NAMES if each in names]
    if images and len(names) == 2:
        others = (name for each, name in names.items() if each not in _TEXT_NAMES)
        labels += [name for name in others if name not in images]
    aliases = {"image": images, "label": labels}
    return {alias: names.get(alias, keys[0]) for alias, keys in aliases.items() if keys}
