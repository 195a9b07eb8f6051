"""An index: flat arrays in a folder, written once and memory-mapped by every process."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike

from feedline._errors import FeedlineError
from feedline._wire.tensors import Array
from feedline_service.core.digests import digest
from feedline_service.fields.field import Field, Fields

INDEX_VERSION = 5
"""The newest that can be read. The second only adds kinds of fields."""
WITH_FREE_ROWS = 4
"""Packed rows that are not simply all the tokens, one row after another."""
_CHUNK_BYTES = 1 << 20
_WITH_CORRECTIONS = 3  # An older server would go on misreading the data.
_WITH_SOUNDS = 5
_SUMMARY_FILE = "index.json"


@dataclass(frozen=True)
class Summary:
    """What a scan found, beside its arrays."""

    samples: int
    fields: Fields
    content: str
    """Identifies the data for the fingerprint. It must not change between releases."""
    about: dict[str, Any] = field(default_factory=dict)
    """Shown in the pipeline's description."""
    private: dict[str, Any] = field(default_factory=dict)
    """For the source's own reader."""
    watched: list[str] = field(default_factory=list)
    """Paths whose modification suggests that the index is out of date."""

    @property
    def is_earlier(self) -> bool:
        """Whether it was made by a release that kept no ledger and no checksums."""
        return "left_out" not in self.about


class IndexWriter:
    """Arrays go to disk as they grow, so that memory does not."""

    def __init__(self, folder: Path, prefix: str = "", size_before: int = 0) -> None:
        self.folder, self._prefix, self._size_before = folder, prefix, size_before
        self._members: list[IndexWriter] = []
        self.version = 1
        self._sizes: dict[str, int] = {}
        self._files: dict[str, BinaryIO] = {}
        self._dtypes: dict[str, str] = {}
        self._hashes: dict[str, xxhash.xxh3_128] = {}

    def member(self, number: int) -> "IndexWriter":
        """The index of a source within this one. It shares the folder, which so stays flat."""
        self._members.append(IndexWriter(self.folder, f"{self._prefix}{number}.", self.size))
        return self._members[-1]

    def extend(self, name: str, values: ArrayLike, dtype: DTypeLike = np.int64) -> None:
        array = np.ascontiguousarray(values, dtype).ravel()
        if name not in self._files:
            self._files[name] = self.path_of(name).open("wb")
            self._dtypes[name], self._hashes[name] = array.dtype.str, xxhash.xxh3_128()
        self._sizes[name] = self.size_of(name) + self._files[name].write(array.data)
        self._hashes[name].update(array.data)

    def share(self, name: str, file: Path, dtype: str, count: int) -> xxhash.xxh3_128:
        """Takes a file that never changes as an array. Gives the hash of its first values."""
        os.link(file, self.path_of(name))
        self._files[name] = opened = self.path_of(name).open("rb")
        self._dtypes[name], self._sizes[name] = np.dtype(dtype).str, file.stat().st_size
        of_first = _hashed(opened, count * np.dtype(dtype).itemsize, xxhash.xxh3_128())
        self._hashes[name] = _hashed(opened, self._sizes[name], of_first.copy())
        return of_first

    def drop(self, name: str) -> None:
        if file := self._files.pop(name, None):
            file.close()
            self.path_of(name).unlink()
            del self._dtypes[name], self._sizes[name], self._hashes[name]

    def path_of(self, name: str) -> Path:
        if file := self._files.get(name):
            file.flush()
        return self.folder / f"{self._prefix}{name}.bin"

    def hash_of(self, name: str) -> xxhash.xxh3_128:
        """So far."""
        return self._hashes[name].copy()

    def extend_blobs(self, name: str, blobs: Iterable[bytes]) -> None:
        """Byte strings of any length, to be read back with `Index.blob`."""
        blobs = list(blobs)
        start = self.size_of(name)
        self.extend(name, np.frombuffer(b"".join(blobs), np.uint8), np.uint8)
        self.extend(
            f"{name}.ends", start + np.cumsum([len(blob) for blob in blobs], dtype=np.int64)
        )

    @property
    def size(self) -> int:
        """Of all that is in the folder, the indexes around and within this one included."""
        within = sum(member.size - member._size_before for member in self._members)
        return self._size_before + within + sum(self._sizes.values())

    def size_of(self, name: str) -> int:
        return self._sizes.get(name, 0)

    def reopen(self, name: str) -> BinaryIO:
        """For reading what has been written so far."""
        return self.path_of(name).open("rb")

    def digest_of(self, *names: str) -> str:
        return digest([self._hashes[name].hexdigest() for name in names])

    def digest_of_all(self, less: Iterable[str] = ()) -> str:
        return self.digest_of(*sorted(self._hashes.keys() - less))

    def finish(self, summary: Summary) -> str:
        """Makes the folder durable, and returns the name that its content gives it."""
        kinds = [each.kind for each in summary.fields.values() if each.kind]
        own = _WITH_CORRECTIONS if "corrections" in summary.about else 1
        self.version = max(
            [
                self.version,
                own,
                *(_WITH_SOUNDS for each in summary.fields.values() if each.sound),
                *(kind.index_version for kind in kinds),
                *(m.version for m in self._members),
            ]
        )
        fields = {name: each.to_json() for name, each in summary.fields.items()}
        stored = {
            "version": self.version,
            "arrays": self._dtypes,
            **vars(summary),
            "fields": fields,
        }
        text = json.dumps(stored)
        with (self.folder / f"{self._prefix}{_SUMMARY_FILE}").open("wb") as summary_file:
            summary_file.write(text.encode())
            for file in (*self._files.values(), summary_file):
                file.flush()
                os.fsync(file.fileno())
                file.close()
        return digest([text, self.digest_of_all()])

    def open(self) -> "Index":
        """For reading, once it is finished."""
        return Index(self.folder, self._prefix)


class Index:
    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.folder, self.prefix = folder, prefix
        _, stored = _summary_in(folder, prefix)
        self._arrays = {
            name: _mapped(folder / f"{prefix}{name}.bin", dtype)
            for name, dtype in stored.pop("arrays").items()
        }
        fields = {name: Field.from_json(entry) for name, entry in stored.pop("fields").items()}
        self.summary = Summary(fields=fields, **stored)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def get(self, name: str) -> Array | None:
        return self._arrays.get(name)

    def hash_of(self, name: str, start: int, stop: int) -> str:
        """Of part of an array. It is read, and not mapped, so that no memory stays taken."""
        width = self._arrays[name].itemsize
        with (self.folder / f"{self.prefix}{name}.bin").open("rb") as file:
            file.seek(start * width)
            return _hashed(file, (stop - start) * width, xxhash.xxh3_128()).hexdigest()

    def member(self, number: int) -> "Index":
        return Index(self.folder, f"{self.prefix}{number}.")

    def blob(self, name: str, row: int) -> bytes:
        ends = self._arrays[f"{name}.ends"]
        return self._arrays[name][ends[row - 1] if row else 0 : ends[row]].tobytes()

    def view(self, name: str, row: int) -> memoryview:
        """A blob where it lies, for one that is large."""
        ends = self._arrays[f"{name}.ends"]
        return self._arrays[name][ends[row - 1] if row else 0 : ends[row]].data


def name_by_content(folder: Path, prefix: str = "") -> str:
    """What `IndexWriter.finish` returned, if the files are as it left them. It reads them all."""
    text, stored = _summary_in(folder, prefix)
    for number, name in enumerate(_member_names(stored)):
        if name != name_by_content(folder, f"{prefix}{number}."):
            raise ValueError("a member's files are not as they were written")
    hashes = []
    for name in sorted(stored["arrays"]):
        with (folder / f"{prefix}{name}.bin").open("rb") as file:
            hashes.append(hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())
    return digest([text, digest(hashes)])


def _hashed(file: BinaryIO, size: int, so_far: xxhash.xxh3_128) -> xxhash.xxh3_128:
    while chunk := file.read(min(size, _CHUNK_BYTES)):
        so_far.update(chunk)
        size -= len(chunk)
    return so_far


def _member_names(stored: dict[str, Any]) -> list[str]:
    names = stored["private"].get("members")
    return names if isinstance(names, list) else []  # Else it is a field of that name.


def _summary_in(folder: Path, prefix: str) -> tuple[str, dict[str, Any]]:
    stored = json.loads(text := (folder / f"{prefix}{_SUMMARY_FILE}").read_text("ascii"))
    if (version := stored.pop("version")) > INDEX_VERSION:
        raise FeedlineError(f"the index {folder} has version {version}; upgrade Feedline")
    return text, stored


def _mapped(file: Path, dtype: str) -> Array:
    # A plain view, because indexing the memmap subclass is several times slower.
    return np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.empty(0, dtype)
