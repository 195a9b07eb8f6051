"""Class folders or a flat folder, of images, videos or recordings."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline._specs.sources.files import MediaFolder
from feedline._wire.tensors import Array
from feedline_service.core.ledger import Ledger
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.sources.images.image_files import with_extension
from feedline_service.sources.images.media import better_source, medium_of
from feedline_service.sources.images.metadata import MetadataReader
from feedline_service.sources.images.metadata_table import TABLES
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.finding import entries, locate, size_of, walk
from feedline_service.storage.index import Index, Summary
from feedline_service.storage.roots import composed, printable
from feedline_service.storage.site import Site

_FILES_AT_ONCE = 4096
_Group = tuple[int, str, list[str]]  # A label, a folder, and the names in it.


class FolderReader(Reader[MediaFolder], reads=MediaFolder):
    def __new__(cls, source: MediaFolder, index: Index, site: Site) -> Any:
        return MetadataReader(source, index, site) if source.metadata else super().__new__(cls)

    @classmethod
    def scan(cls, source: MediaFolder, scan: Scan) -> Summary:
        if source.metadata:
            return MetadataReader.scan(source, scan)
        top, ledger = locate(source.path, scan.site.roots), scan.ledger
        (field, noun, extensions), advice = medium_of(source), ""

        def taken(folder: str, files: list[str]) -> list[str]:
            nonlocal advice
            if not (kept := with_extension(extensions, folder, files, ledger)):
                advice = advice or better_source(files)
            return kept

        folders, files = entries(top, scan.site.roots, ledger)
        loose = taken(top, files)
        if chosen := source.class_indexing:
            labels, classes = _choose(chosen, folders, ledger), dict(sorted(chosen.items()))
        else:
            labels = {name: label for label, name in enumerate(folders)}
            classes = {printable(name): label for name, label in labels.items()}
        watched, tables = [source.path], _tables_in("", files)

        def classed() -> Iterator[_Group]:
            for name, label in labels.items():
                # Sorted by whole path, as torchvision does.
                tree = walk(os.path.join(top, name), scan.site.roots, ledger, frozenset([top]))
                for folder, files in sorted(tree, key=lambda found: found[0]):
                    watched.append(os.path.join(source.path, below := os.path.relpath(folder, top)))
                    tables.extend(_tables_in(below, files))
                    yield label, folder, taken(folder, files)

        fields = {field: Field(BYTES), "label": Field(ARRAY, "int64")}
        about: dict[str, object] = {"classes": classes}
        count = _write(classed(), top, scan, source.limit)
        if not count and not chosen:
            count = _write([(0, top, loose)], top, scan, source.limit)
            fields, about = {field: Field(BYTES)}, {}
        elif len(loose) > count != source.limit and not chosen:
            raise SpecError(
                f"{source.path!r} has {len(loose):,} {noun}s of its own and only {count:,} in "
                "subfolders, so it is neither flat nor class folders; move the one kind away, or "
                "name the class folders in class_indexing"
            )
        elif loose:
            first = printable(loose[0])
            ledger.leave_out(f"{noun}s outside any class folder", first, len(loose))
            if not chosen:
                ledger.warn(
                    f"{len(loose):,} {noun}(s) outside any class folder are left out, "
                    f"such as {first}"
                )
        if not count:
            raise SpecError(
                f"{source.path!r} holds no {noun}s (looked in {printable(top)} "
                f"for {' '.join(extensions)}){advice}"
            )
        _warn_of_other_layouts(noun, list(labels) if about else [], tables, ledger)
        content = scan.index.digest_of("names", "names.ends", "sizes", "labels")
        return Summary(count, fields, content, about, watched=watched)

    @cached_property
    def _top(self) -> str:
        return self.site.roots.locate(self.source.path)

    @cached_property
    def _field(self) -> str:
        return medium_of(self.source).field

    def _path(self, sample_id: int) -> str:
        return f"{self._top}/{os.fsdecode(self.index.blob('names', sample_id))}"

    def indexed_values(self, field: str) -> Array | None:
        return self.index["labels"] if field == "label" else None

    def stamp(self, sample_id: int) -> int | None:
        return self.site.roots.stamp(self._path(sample_id))

    def read(self, sample_id: int, rng: Rng) -> Sample:
        field, size = self._field, self.index["sizes"].item(sample_id)
        stored = WholeFile(self.site.roots, self._path(sample_id), size)
        sample: Sample = {field: self.site.file_for(field, stored)}
        if "label" in self.index.summary.fields:
            sample["label"] = np.array(self.index["labels"][sample_id])
        return sample

    def name(self, sample_id: int) -> str:
        return os.path.join(self.source.path, printable(self.index.blob("names", sample_id)))


def _tables_in(folder: str, names: list[str]) -> list[str]:
    return [os.path.join(folder, name) for name in names if name.lower() in TABLES]


def _warn_of_other_layouts(
    noun: str, classes: list[str], tables: list[str], ledger: Ledger
) -> None:
    spelt = {name.lower(): name for name in classes}
    if (own := spelt.get(f"{noun}s")) and (other := spelt.get("labels") or spelt.get("masks")):
        yolo = ", or the yolo source for YOLO's label files" * (noun == "image")
        ledger.warn(
            f"the folders {own} and {other} are read as two classes; use the paired "
            f"source for {noun}s with their masks{yolo}"
        )
    if tables:
        first = printable(tables[0])
        ledger.warn(f"{first} is not read; to have its columns as fields, add metadata: true")


def _match_folders(chosen: dict[str, int], folders: list[str]) -> dict[str, str]:
    """The class of each folder that is named, however its accents are encoded."""
    spelt = {composed(folder): folder for folder in folders}
    exact, found = set(folders), {}
    for name in chosen:
        if folder := name if name in exact else spelt.get(composed(name)):
            found[folder] = name
    others = {composed(folder).casefold() for folder in exact - found.keys()}
    for name in sorted(chosen.keys() - found.values()):
        if not found or composed(name).casefold() in others:
            hint = suggest(name, (printable(folder) for folder in folders if folder not in found))
            raise SpecError(f"class_indexing names {name!r}, which is not a class folder; {hint}")
    return found


def _choose(chosen: dict[str, int], folders: list[str], ledger: Ledger) -> dict[str, int]:
    """The label of each folder that class_indexing names."""
    classes = _match_folders(chosen, folders)
    unnamed = [printable(folder) for folder in folders if folder not in classes]
    for folder in unnamed:
        ledger.leave_out("folders that class_indexing does not name", folder)
    # Either alone is usual. Together they may be one class that is spelt in two ways.
    if unnamed and (absent := sorted(chosen.keys() - classes.values())):
        ledger.warn(
            f"class_indexing names {len(absent):,} class(es) with no folder, such as "
            f"{absent[0]!r}, and leaves out {len(unnamed):,} folder(s), such as {unnamed[0]!r}"
        )
    return {folder: chosen[classes[folder]] for folder in folders if folder in classes}


def _write(groups: Iterable[_Group], top: str, scan: Scan, limit: int | None) -> int:
    count, prefix = 0, len(os.path.join(top, ""))
    for label, folder, group in groups:
        kept = group[: limit and limit - count]
        for start in range(0, len(kept), _FILES_AT_ONCE):
            files = [os.path.join(folder, name) for name in kept[start : start + _FILES_AT_ONCE]]
            scan.index.extend_blobs("names", (os.fsencode(file[prefix:]) for file in files))
            scan.index.extend("sizes", [size_of(file, scan.site.roots) for file in files])
            scan.index.extend("labels", [label] * len(files))
            count += len(files)
            scan.report(count)
        if count == limit:
            break
    return count
