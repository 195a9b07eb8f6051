"""WebDataset shards: tar archives in which the files that share a name make one sample."""

from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._specs.field_spec import FieldSpec
from feedline._wire.tensors import Array
from feedline.sources import WebDataset
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.fields.values import declare
from feedline_service.sources.columnar.columns import (
    Column,
    ColumnReader,
    no_such_key,
    usual,
    wanted,
    with_columns,
)
from feedline_service.sources.columnar.members import (
    SAMPLE_KEY,
    MemberSurvey,
    SampleMembers,
    form_of,
    stays_unread,
    unpacked,
)
from feedline_service.sources.columnar.tar_samples import EXPANDED, Place, bytes_at, sample_members
from feedline_service.sources.images.image_files import IMAGE_EXTENSIONS
from feedline_service.sources.names import Name
from feedline_service.sources.reader import Scan
from feedline_service.sources.spans import Spans, Stretch, scan_spans, with_extension
from feedline_service.storage.extents import IndexArray, Part
from feedline_service.storage.index import Summary
from feedline_service.storage.roots import printable

_MOST_EXTENSIONS = 1000
_SPARSE = "/sparse"
"""Ends a sparse member's extension, so that an older server finds none, and not the wrong bytes."""
_WIDEST_GAP = 1 << 16  # Up to here, reading on costs less than a second read.


class WebDatasetReader(ColumnReader[WebDataset], reads=WebDataset):
    @classmethod
    def scan(cls, source: WebDataset, scan: Scan) -> Summary:
        shards = _Shards(scan)
        found = scan_spans(
            source.path,
            scan,
            source.limit,
            is_data=with_extension(".tar", ".tgz"),
            split=shards.split,
        )
        if not found.samples:
            return found
        counts, aliases = shards.keys()
        keys, warnings = usual(counts, shards.samples)
        columns = [shards.column(*each) for each in wanted(source.fields, keys, aliases)]
        found.private["extensions"] = extensions = list(shards.extensions)
        arrays = ["keys", "members", *[EXPANDED] * any(_SPARSE in each for each in extensions)]
        content = [found.content, extensions, scan.index.digest_of(*arrays)]
        return with_columns(found, columns, content, warnings=None if source.fields else warnings)

    @cached_property
    def _extensions(self) -> list[tuple[str, bool, bool]]:
        return list(map(_parts_of, self.index.summary.private["extensions"]))

    def values(self, sample_id: int, columns: list[Column]) -> Iterator[Any]:
        ends = self.index["members.ends"]
        rows = self.index["members"][ends[sample_id - 1] if sample_id else 0 : ends[sample_id]]
        members: dict[str, tuple[int, int, bool]] = {}
        packed: dict[str, bool] = {}
        for number, offset, size in rows.reshape(-1, 3).tolist():
            extension, is_packed, is_expanded = self._extensions[number]
            members[extension], packed[extension] = (offset, size, is_expanded), is_packed
        chosen = [column.how and _first_of(column.how[0], members) for column in columns]
        unread = [
            name and stays_unread(column, members[name][1], packed[name], self.site)
            for column, name in zip(columns, chosen, strict=True)
        ]
        to_read = (name for name, stays in zip(chosen, unread, strict=True) if name and not stays)
        in_shard = {members[name] for name in to_read if not members[name][2]}
        files = self._files(sample_id, sorted(in_shard))
        parsing = SampleMembers(self.source.fields, self.site.limits)
        for column, name, stays in zip(columns, chosen, unread, strict=True):
            if not name:
                yield printable(self.index.blob("keys", sample_id))
                continue
            if stays:
                yield self._stored(sample_id, *members[name])
                continue
            offset, _, is_expanded = members[name]
            data = bytes(self._stored(sample_id, *members[name])) if is_expanded else files[offset]
            try:
                data = unpacked(data, self.site.limits) if packed[name] else data
                yield parsing.value(column, name, data)
            except BadSampleError as error:
                raise BadSampleError(f"in its .{name} member, {error}") from None

    def _stored(self, sample_id: int, offset: int, size: int, is_expanded: bool) -> Part:
        if is_expanded:
            return Part(IndexArray(self.index, EXPANDED), offset, size)
        return self.spans.part_at(sample_id, offset, size)

    def _files(self, sample_id: int, members: list[tuple[int, int, bool]]) -> dict[int, bytes]:
        """The members' bytes by their offsets. Neighbours take one read."""
        if not members:
            return {}
        start, end = members[0][0], members[-1][0] + members[-1][1]
        if end - start - sum(size for _, size, _ in members) > _WIDEST_GAP:
            return {at: self.spans.read_at(sample_id, at, size) for at, size, _ in members}
        data = self.spans.read_at(sample_id, start, end - start)
        return {at: data[at - start : at - start + size] for at, size, _ in members}

    def name(self, sample_id: int) -> str:
        key = printable(self.index.blob("keys", sample_id))
        return f"{self.spans.place(sample_id)[0]}, sample {key}"

    def portable_name(self, sample_id: int) -> Name:
        key = printable(self.index.blob("keys", sample_id))
        return Name(key).within(str(self.spans.file_name(sample_id)))


def _parts_of(stored: str) -> tuple[str, bool, bool]:
    """The extension that a field goes by, whether the member is gzip, and whether it is sparse."""
    extension = stored.removesuffix(_SPARSE)
    return extension.removesuffix(".gz"), extension.endswith(".gz"), extension != stored


def _first_of(extensions: list[str], members: dict[str, Any]) -> str:
    for extension in extensions:
        if extension in members:
            return extension
    raise BadSampleError(
        f"it has no .{' or .'.join(extensions)} member, only .{' .'.join(members)}"
    )


class _Shards:
    """Indexes shards, and learns what their members hold."""

    def __init__(self, scan: Scan) -> None:
        self._scan, self.samples, self._members = scan, 0, 0
        self.extensions: dict[str, int] = {}
        self._counts: Counter[str] = Counter()
        self._survey = MemberSurvey(scan)

    def split(self, shard: Stretch) -> Iterator[Spans]:
        """A sample's members need not be neighbours: tar packs a folder in any order."""
        keys: list[bytes] = []
        sample_of: dict[bytes, int] = {}
        last_sample_of: dict[tuple[bytes, bytes], int] = {}
        rows = array("q")  # For each member: its sample, extension, offset and size.
        for key, extension, place in sample_members(shard, self._scan):
            if key not in sample_of or last_sample_of.get((key, extension)) == sample_of[key]:
                sample_of[key] = len(keys)
                keys.append(key)
                self._scan.report(self.samples + len(keys))
            last_sample_of[key, extension] = sample_of[key]
            number = self._note(printable(extension).lower(), shard, place)
            rows.extend((sample_of[key], number, place.offset, place.size))
        table = np.array(rows, np.int64).reshape(-1, 4)
        table = table[np.argsort(table[:, 0], kind="stable")]
        self._count_shadowed(table, shard, keys)
        ends = np.cumsum(np.bincount(table[:, 0])) * 3
        self._scan.index.extend_blobs("keys", keys)
        self._scan.index.extend("members", table[:, 1:])
        self._scan.index.extend("members.ends", self._members + ends)
        self.samples, self._members = self.samples + len(keys), self._members + 3 * len(table)
        yield Spans.of_rows(np.arange(len(keys)))

    def _count_shadowed(self, table: Array, shard: Stretch, keys: list[bytes]) -> None:
        """Of a.JPG and a.jpg, or a.txt and a.txt.gz, only the later one is read."""
        plain = [_parts_of(stored)[0] for stored in self.extensions]
        numbers = np.unique(plain, return_inverse=True)[1]
        pairs = np.sort(table[:, 0] * _MOST_EXTENSIONS + numbers[table[:, 1]])
        for sample in pairs[1:][pairs[1:] == pairs[:-1]] // _MOST_EXTENSIONS:
            self._scan.ledger.leave_out(
                "members whose extension comes again in their sample",
                f"{shard.name}, sample {printable(keys[sample])}",
            )

    def _note(self, extension: str, shard: Stretch, place: Place) -> int:
        stored = extension + _SPARSE * place.is_expanded
        number = self.extensions.setdefault(stored, len(self.extensions))
        if number == _MOST_EXTENSIONS:
            raise DataError(
                f"{shard.name} has over {_MOST_EXTENSIONS:,} extensions, such as .{extension}; a "
                "sample's name ends at its first dot, so name the files without other dots"
            )
        self._counts[extension.removesuffix(".gz")] += 1
        self._survey.show(extension, place.size, lambda: bytes_at(place, shard, self._scan))
        return number

    def keys(self) -> tuple[dict[str, int], dict[str, str]]:
        """How many samples have each key, and the keys of `image`, `label` and `text`."""
        counts = dict(self._counts)
        images = [ending[1:] for ending in IMAGE_EXTENSIONS if ending[1:] in counts]
        if sum(counts[each] for each in images) > self.samples:  # Such as a photo and its mask.
            images = [max(images, key=counts.__getitem__)]
        if images:
            counts = {";".join(images): sum(counts.pop(each) for each in images), **counts}
        aliases = {"image": ";".join(images), "label": "cls", "text": "txt"}
        return counts, {n: key for n, key in aliases.items() if key in counts and n not in counts}

    def column(self, name: str, key: str, spec: FieldSpec) -> Column:
        if key == SAMPLE_KEY:
            return Column(name, key, declare(Field(TEXT), spec))
        choices = [each.strip(". ").lower().removesuffix(".gz") for each in key.split(";")]
        extensions, inner = [each for each in choices if each in self._counts], ""
        for each in sorted(self._counts, key=lambda each: not each.endswith(".zst")):
            is_json = form_of(each.removesuffix(".zst")) == "json"
            if not extensions and is_json and key.startswith(f"{each}."):
                extensions, inner = [each], key[len(each) + 1 :]
        if not extensions:
            raise no_such_key("the shards have no member", key, [*self._counts, SAMPLE_KEY])
        return self._survey.column(name, key, spec, extensions, inner)
