"""Values that stand for something else, in CSV, JSON Lines and Parquet: files, classes and lists.

A format's own scan and reader take them as they are stored. What they mean is settled here.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from feedline._errors import SpecError
from feedline._specs.explain import misplaced
from feedline._specs.field_spec import FieldSpec
from feedline._specs.sources.columnar import Tables
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field, Fields
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar import labels
from feedline_service.sources.columnar.columns import Column, ColumnReader
from feedline_service.sources.columnar.file_columns import (
    MISSING,
    FileColumn,
    folder_of,
    with_slashes,
)
from feedline_service.sources.composite.joining import label_field
from feedline_service.sources.names import Name
from feedline_service.sources.reader import Scan
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.finding import locate
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.roots import is_remote, joined, printable
from feedline_service.storage.site import Site

TablesT = TypeVar("TablesT", bound=Tables)
Form = Literal["file", "classes", "numbers", "texts"]


class Meaning(NamedTuple):
    form: Form
    detail: Any = None
    """The array that holds a column's paths, or its classes' numbers."""
    separator: str | None = None


def _form_of(name: str, spec: FieldSpec) -> Form | None:
    if spec.dtype == "file":
        return "file"
    if not (spec.separator or spec.dtype == "class"):
        return None
    if spec.dtype == "class" or (name in ("label", "labels") and spec.dtype != "text"):
        return "classes"
    return "texts" if spec.dtype in ("text", None) else "numbers"


class Resolver:
    """Is shown the stored values of its `keys` during a scan, and then amends the summary."""

    def __init__(self, source: Tables, scan: Scan, unit: str = "line") -> None:
        if source.root:
            locate(source.root, scan.site.roots)
        self._source, self._scan = source, scan
        self.unit = unit
        """What the places in the file at hand count."""
        self._specs = specs = source.fields or {}
        self._forms = {n: form for n, spec in specs.items() if (form := _form_of(n, spec))}
        self.keys = {name: specs[name].key or name for name in self._forms}
        """By their fields' names."""
        files = (name for name, form in self._forms.items() if form == "file")
        self._arrays = {name: f"paths{number}" for number, name in enumerate(files)}
        self._files = {n: FileColumn(a, source.root, scan) for n, a in self._arrays.items()}
        self._counts: Counter[str] = Counter()
        self._has_lists, self._first_place = False, ""
        for name, form in self._forms.items():
            if form == "classes" and name != label_field(specs):
                raise misplaced(
                    "a source has one field of classes, which is label or else labels; rename "
                    "this, or declare dtype: text for it and number it with the lookup op",
                    ("fields", name),
                )

    def as_stored(self, source: TablesT) -> TablesT:
        """For the format's own scan."""
        texts = {name: FieldSpec(key=key, dtype="text") for name, key in self.keys.items()}
        return source.model_copy(update={"fields": self._specs | texts}) if texts else source

    def add(self, name: str, values: Sequence[Any], table: str, places: Sequence[int]) -> None:
        """One field of some samples, in order. None stands for what cannot be read."""
        if places and not self._first_place:
            self._first_place = f"{printable(table)}, {self.unit} {places[0]}"
        if name in self._files:
            paths = [with_slashes(each) if isinstance(each, str) else "" for each in values]
            self._scan.index.extend_blobs(self._arrays[name], map(str.encode, paths))
            self._files[name].add(paths, table, places, self.unit)
            self._scan.check_spool()
        elif self._forms[name] == "classes" and len(self._counts) <= labels.MOST_CLASSES:
            for value in values:
                with contextlib.suppress(BadSampleError):
                    parts = labels.parts_of(value, self._specs[name].separator)
                    self._counts.update(map(labels.composed, parts))
                    self._has_lists = self._has_lists or labels.is_several(value)

    def amended(self, found: Summary) -> Summary:
        about, meanings = dict(found.about), dict[str, Meaning]()
        warnings, fields = [*about.get("warnings", ())], dict(found.fields)
        for name, form in self._forms.items():
            spec = self._specs[name]
            meanings[name] = meaning = self._settle(name, form, warnings)
            own_type = {"dtype": None} if spec.dtype in ("file", "class") else {}
            fields[name] = declare(self._type_of(form, spec), spec.model_copy(update=own_type))
            about |= {"classes": meaning.detail} if meaning.form == "classes" else {}
        if not meanings:
            return found
        arrays = [a + suffix for a in self._arrays.values() for suffix in ("", ".ends", ".sizes")]
        remote = found.private.get("is_remote") or any(c.is_remote for c in self._files.values())
        return replace(
            found,
            fields=fields,
            content=digest(
                [found.content, meanings, _types(fields), self._scan.index.digest_of(*arrays)]
            ),
            about=about | ({"warnings": warnings} if warnings else {}),
            private=found.private | {"meanings": meanings, "is_remote": remote},
        )

    @property
    def numbers_classes(self) -> bool:
        return "classes" in self._forms.values()

    def refuse_idle_indexing(self) -> None:
        if self._source.class_indexing and not self.numbers_classes:
            raise misplaced(
                "no field has dtype: class; declare that for the labels", ("class_indexing",)
            )

    def _settle(self, name: str, form: Form, warnings: list[str]) -> Meaning:
        key, indexing = self.keys[name], self._source.class_indexing
        if form == "file":
            if not self._files[name].named:
                raise SpecError(
                    f"{key!r} holds no path, from {self._first_place} on; dtype: file needs one "
                    "text for each sample, and a member of an object is named as in image.path"
                )
            warnings += self._files[name].warnings(key)
            return Meaning(form, self._arrays[name])
        separator = self._specs[name].separator
        if form == "classes" and (indexing or labels.are_names(self._counts)):
            classes, doubts = labels.number_classes(key, self._counts, self._counts, indexing)
            warnings += doubts
            return Meaning(form, classes, separator)
        return Meaning("texts" if form == "texts" else "numbers", None, separator)

    def _type_of(self, form: Form, spec: FieldSpec) -> Field:
        if form == "file":
            return Field(BYTES)
        shape = (None,) if spec.separator or self._has_lists else ()
        return Field(TEXT, shape=shape) if form == "texts" else Field(ARRAY, "int64", shape)


def _types(fields: Fields) -> list[Any]:
    return [[field.type_name, field.shape] for field in fields.values()]


class TableReader(ColumnReader[TablesT]):
    unit: ClassVar[str] = "line"
    """What its files' places count."""

    def __init__(self, source: TablesT, index: Index, site: Site) -> None:
        super().__init__(source, index, site)
        self._real_folder = cache(site.roots.locate)

    @cached_property
    def meanings(self) -> Mapping[str, Meaning]:
        return self._stored_meanings()

    def _stored_meanings(self) -> dict[str, Meaning]:
        stored = self.index.summary.private.get("meanings", {})
        return {name: Meaning(*meaning) for name, meaning in stored.items()}

    @cached_property
    def is_remote(self) -> bool:
        return bool(self.index.summary.private.get("is_remote")) or self.spans.is_remote()

    def meant(self, sample_id: int, columns: list[Column]) -> Iterable[Any]:
        values = self.values(sample_id, columns)
        return self._resolved(sample_id, columns, values) if self.meanings else values

    def _resolved(self, sample_id: int, columns: list[Column], values: Any) -> Iterator[Any]:
        for column, value in zip(columns, values, strict=True):
            try:
                meaning = self.meanings.get(column.name)
                yield self._resolve(sample_id, value, meaning, column) if meaning else value
            except BadSampleError as error:
                raise BadSampleError(f"the column {column.key!r} {error}") from None

    def _resolve(self, sample_id: int, value: Any, meaning: Meaning, column: Column) -> Any:
        if meaning.form == "file":
            if not (path := self.index.blob(meaning.detail, sample_id).decode()):
                raise BadSampleError("is empty" if isinstance(value, str) else "is not one path")
            if (size := self.index[f"{meaning.detail}.sizes"].item(sample_id)) == MISSING:
                raise BadSampleError(
                    f"names {path!r}, which was no file when the table was indexed"
                )
            stored = WholeFile(self.site.roots, self._located(sample_id, path), size)
            return self.site.file_for(column.name, stored)
        if not ((parts := labels.parts_of(value, meaning.separator)) or column.field.shape):
            raise BadSampleError("is empty")
        return parts if meaning.form == "texts" else labels.numbers_of(parts, meaning.detail)

    def _located(self, sample_id: int, path: str) -> str:
        folder = folder_of(self.source.root, self.spans.path(sample_id))
        return joined(self._real_folder(folder), path)

    def _paths(self, sample_id: int) -> list[str]:
        arrays = (each.detail for each in self.meanings.values() if each.form == "file")
        return [path.decode() for array in arrays if (path := self.index.blob(array, sample_id))]

    def files_stamp(self, sample_id: int) -> int | None:
        paths = (self._located(sample_id, path) for path in self._paths(sample_id))
        return self.site.roots.stamp(*paths)

    def stamp(self, sample_id: int) -> int | None:
        own = self.spans.stamp(sample_id)
        if own is None or not self._paths(sample_id):
            return own
        return None if (theirs := self.files_stamp(sample_id)) is None else own + theirs

    def name(self, sample_id: int) -> str:
        table, place = self.spans.place(sample_id)
        return ", ".join([table, f"{self._unit_of(sample_id)} {place}", *self._paths(sample_id)])

    def _unit_of(self, sample_id: int) -> str:
        return self.unit

    def portable_name(self, sample_id: int) -> Name:
        """That of the first file that it names, if it names any."""
        if not (paths := self._paths(sample_id)):
            return super().portable_name(sample_id)
        table = Name("") if self.source.root else self.spans.file_name(sample_id)
        if os.path.isabs(path := paths[0]) or is_remote(path):
            return Name(path)
        return Name(os.path.normpath(joined(os.path.dirname(table.own), path)), False, table.holder)


class CopiedTableReader(TableReader[TablesT]):
    """Its rows are in the index, so only the files that they name can be remote, or change."""

    @cached_property
    def is_remote(self) -> bool:
        return bool(self.index.summary.private["is_remote"])

    def stamp(self, sample_id: int) -> int | None:
        return self.files_stamp(sample_id)
