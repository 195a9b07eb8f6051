"""Hugging Face's metadata files as a source of their own, in which files' names are only text."""

import os
import re

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._specs.source import Source
from feedline._specs.sources.files import MediaFolder
from feedline.sources import Csv, Jsonl, Parquet
from feedline_service.core.ledger import Ledger
from feedline_service.sources.columnar.columns import usual
from feedline_service.sources.columnar.csv_layout import letters_of
from feedline_service.sources.columnar.csv_tables import Table
from feedline_service.sources.images.media import medium_of
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Stretch
from feedline_service.storage.layouts import one_of_each_split
from feedline_service.storage.roots import printable

TABLES: dict[str, type[Source]] = {
    "metadata.jsonl": Jsonl,
    "metadata.csv": Csv,
    "metadata.parquet": Parquet,
}
_FILE_COLUMN = re.compile(r"(?:(?P<stem>.+)_|(?P<above>.+\.))?file_name(?P<s>s?)")


def files_field(key: str, noun: str) -> str | None:
    """If a column names files, their field: the noun for file_name, `mask` for mask_file_name."""
    found = _FILE_COLUMN.fullmatch(key)
    return found and (found["stem"] or f"{found['above'] or ''}{noun}{found['s']}")


def declared_files(source: MediaFolder) -> dict[str, FieldSpec]:
    """The fields in `fields` that are files. If there is none, the medium's own is understood."""
    files, noun = {}, medium_of(source).field
    for name, spec in (source.fields or {}).items():
        key = "file_name" if (key := spec.key or name) == noun else key
        if (
            name == noun or files_field(key, noun) or spec.dtype == "file"
        ) and spec.dtype != "text":
            files[name] = spec.model_copy(update={"key": key})
    if source.fields and not files and noun not in source.fields:
        return {noun: FieldSpec(key="file_name")}
    return files


def table_of(source: MediaFolder, names: list[str], scan: Scan) -> Source:
    """`names` are those of the metadata files, below the source's path."""
    kinds = {TABLES[os.path.basename(name).lower()]: name for name in names}
    if len(kinds) > 1:
        both = printable(" and ".join(kinds.values()))
        raise SpecError(f"{source.path!r} holds {both}; keep one kind of metadata file")
    if len(splits := one_of_each_split(map(os.path.dirname, names))) > 1:
        scan.ledger.warn(
            f"{printable(source.path)} seems to hold several splits, which are read as one: "
            f"{printable(', '.join(splits[:5]))}; give the folder of one as the path"
        )
    (kind,), paths = kinds, [os.path.join(source.path, name) for name in names]
    texts = {
        name: FieldSpec(key=spec.key, dtype="text") for name, spec in declared_files(source).items()
    }
    fields = {**texts, **(source.fields or {})} | texts
    if not fields and kind is Csv:
        fields = _columns_of(paths[0], scan)
    given = {"fields": fields, "limit": source.limit, "class_indexing": source.class_indexing}
    return kind._construct({key: value for key, value in given.items() if value} | {"path": paths})


def _columns_of(path: str, scan: Scan) -> dict[str, FieldSpec]:
    """Each under its own name. The csv source would take the second of two for a label."""
    with scan.open(path) as file:
        whole = Stretch(path, file, 0, file.seek(0, os.SEEK_END))
        table = Table(whole, Csv(path), {letters_of("file_name")}, Ledger())
    rows, names = table.first_rows, enumerate(table.names)
    filled = {name: sum(bool(row.cell(place)) for row in rows) for place, name in names if name}
    keys, warnings = usual(filled, len(rows))
    for warning in warnings:
        scan.ledger.warn(warning)
    return {key: FieldSpec(dtype="text" if _FILE_COLUMN.fullmatch(key) else None) for key in keys}
