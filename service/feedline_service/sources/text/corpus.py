"""Writes a packed source's documents into its index, end to end, before they are cut into rows."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from feedline._errors import DataError, FeedlineError, SpecError
from feedline._specs.explain import misplaced, parts_of, suggest
from feedline._specs.source import Source
from feedline._specs.sources.composite import Composite
from feedline._specs.values import listed
from feedline._wire.tensors import Array
from feedline.sources import Packed
from feedline_service.core.digests import digest
from feedline_service.core.ledger import Ledger
from feedline_service.fields.field import Field, Fields
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import unless_one_text
from feedline_service.sources.narrowing import as_read_by, with_only
from feedline_service.sources.reader import Reader, Scan, index_source
from feedline_service.sources.text.by_file import tokens_of
from feedline_service.sources.text.tokenizing import Encoding, Tokenizing, Tokens
from feedline_service.storage.index import IndexWriter

LENGTHS_FILE = "lengths.bin"
"""In the scratch folder: each document's tokens, as int64."""
_LENGTHS_AT_ONCE = 1 << 16
_FAULTS_NAMED = 10
_MASKS = {"completion_mask", "assistant_masks", "loss_mask"}


@dataclass
class Corpus:
    """What is known of the documents, whatever the rows' length."""

    tokens: int = 0
    documents: int = 0
    skipped: int = 0
    has_labels: bool = False
    longest: int = 0
    name_of_longest: str = ""
    warnings: list[str] = field(default_factory=list)
    tokenizers: list[str] = field(default_factory=list)
    """A digest of each one that had a part."""
    watched: list[str] = field(default_factory=list)
    ledger: dict[str, Any] = field(default_factory=dict)

    def check_longest(self, source: Packed) -> None:
        if (source.documents, source.too_long) == (
            "whole",
            "fail",
        ) and self.longest > source.length:
            raise DataError(
                f"{self.name_of_longest} has {self.longest:,} tokens, and a row has room for "
                f"{source.length:,}; raise length, or set too_long to cut or skip"
            )


def lengths_in(scratch: Path) -> Iterator[Array]:
    with (scratch / LENGTHS_FILE).open("rb") as file:
        while chunk := file.read(8 * _LENGTHS_AT_ONCE):
            yield np.frombuffer(chunk, np.int64)


def write_corpus(source: Packed, encoding: Encoding, scan: Scan, scratch: Path) -> Corpus:
    """Adds the arrays `tokens` and, if there are labels, `learnt`."""
    scan = replace(scan, ledger=Ledger())
    documents = _documents_of(source, scan, scratch)
    with _advising_a_tokenizer(source):
        reader = _index_apart(documents, scan, scratch / "documents")
        summary, chain = reader.index.summary, None
        if source.transforms:
            if not scan.lower:
                raise misplaced("these cannot be run here", ("transforms",))
            chain = scan.lower(source.transforms, reader, scan)
        names = _fields_to_pack(source, chain.fields if chain else summary.fields)
    if reader.quotas:
        raise misplaced(
            "packing takes each document once, so weights would be lost; "
            "pack each source, and mix the packed ones",
            ("source",),
        )
    job = Tokenizing(
        documents._for_reading(),
        reader.index.folder,
        scan.site,
        chain,
        *names,
        encoding,
        encoding.identity,
    )
    warnings = [*summary.about.get("warnings", ()), *(chain.warnings if chain else ())]
    corpus = Corpus(has_labels=bool(job.labels), warnings=warnings, watched=summary.watched)
    definitions = [encoding.definition, *(chain.tokenizers if chain else ())]
    corpus.tokenizers = sorted({digest(each)[:16] for each in definitions if each})
    with (scratch / LENGTHS_FILE).open("wb") as lengths:
        writer = _Writer(corpus, source, reader, scan)
        for tokens in tokens_of(reader, job, scan):
            lengths.write(writer.add(tokens).data)
            corpus.check_longest(source)
            if not writer.room:
                break
        else:
            _empty_files(reader.index.folder)
    if (unnamed := corpus.skipped - _FAULTS_NAMED) > 0:
        corpus.warnings.append(f"skipped: {unnamed:,} more documents")
    corpus.warnings += sorted(writer.doubts)
    return replace(corpus, ledger=scan.ledger.about())


def _index_apart(source: Source, scan: Scan, folder: Path) -> Reader[Any]:
    """A passing index beside the real one, since it may hold a whole unpacked corpus."""
    folder.mkdir()
    writer = IndexWriter(folder, size_before=scan.index.size)
    return index_source(source, replace(scan, index=writer, tokens=None), ("source",))[0]


def _documents_of(source: Packed, scan: Scan, scratch: Path) -> Source:
    if source.transforms:
        return as_read_by(source.transforms, source.source)
    names, labels = [source._field], source._labels_field
    if labels and source.labels is not False:
        columns = _columns_of_ids(source.source, scan, scratch)
        names += [labels] * (labels in columns)
        if labels not in columns and (masks := columns & _MASKS):
            reason = f"{min(masks)!r} would be lost; make labels of it, or set labels: false"
            raise misplaced(reason, ("source",))
    return with_only(names, source.source)


def _columns_of_ids(source: Source, scan: Scan, scratch: Path) -> set[str]:
    """In the first row of each path. To lose a column of labels would be to learn every prompt."""
    if isinstance(source, Composite) and not isinstance(source, Packed):
        members = source._members().values()
        return {name for each in members for name in _columns_of_ids(each, scan, scratch)}
    found, paths = set(), getattr(source, "path", None)
    for change in [{"path": path} for path in listed(paths)] if paths else [{}]:
        with contextlib.suppress(FeedlineError), tempfile.TemporaryDirectory(dir=scratch) as name:
            first = source.model_copy(update=change | {"limit": 1})
            reader = _index_apart(first, replace(scan, ledger=Ledger()), Path(name, "index"))
            found |= {name for name, each in reader.index.summary.fields.items() if _is_ids(each)}
    return found


@contextlib.contextmanager
def _advising_a_tokenizer(source: Packed) -> Iterator[None]:
    """Whoever forgot one never asked for the `input_ids` that were then looked for."""
    try:
        yield
    except SpecError as error:
        reason, _ = parts_of(error)
        is_unasked = source._field != source.field and not source.transforms
        if not (is_unasked and re.search(r"no \w+ 'input_ids'", reason)):
            raise
        raise misplaced(f"this is required for text, and {reason}", ("tokenizer",)) from None


def _is_ids(field: Field | None) -> bool:
    return bool(field and field.kind is ARRAY and len(field.shape or ()) == 1)


def _fields_to_pack(source: Packed, fields: Fields) -> tuple[str, str | None]:
    """That of the documents, and that of their labels."""
    name = source._field
    if source.transforms and name not in fields and source.field in fields:
        name = source.field
    if name not in fields:
        raise misplaced(f"the source has no field {name!r}; {suggest(name, fields)}", ("field",))
    if fields[name].kind and not _is_ids(fields[name]):
        if complaint := unless_one_text(fields[name]):
            raise misplaced(f"{name!r} {complaint}, nor a list of token ids", ("field",))
        source._check_for_text()
    labels = fields.get(source._labels_field or "")
    has_labels = labels and source.labels is not False and (_is_ids(labels) or not labels.kind)
    return name, source._labels_field if has_labels else None


def _empty_files(folder: Path) -> None:
    """Workers keep these mapped, which would hold their disk space. No task may be left running."""
    for file in folder.glob("*.bin"):
        os.truncate(file, 0)


class _Writer:
    def __init__(self, corpus: Corpus, source: Packed, reader: Reader[Any], scan: Scan) -> None:
        self._corpus, self._source, self._reader, self._scan = corpus, source, reader, scan
        self.room = source.limit * source.length if source.limit else 1 << 62
        self._next_id, self.doubts = 0, set[str]()

    def add(self, tokens: Tokens) -> Array:
        """Returns the lengths of the documents that it wrote."""
        corpus, scan, lengths = self._corpus, self._scan, self._within_room(tokens.lengths)
        for place in np.flatnonzero(lengths == 0).tolist():
            self._leave_out(self._reader.name(self._next_id + place), tokens.faults.get(place))
        if lengths.max(initial=0) > corpus.longest:
            corpus.longest = int(lengths.max())
            corpus.name_of_longest = self._reader.name(self._next_id + int(lengths.argmax()))
        values = tokens.values[: lengths.sum()]
        scan.check_spool(values.nbytes)
        scan.index.extend("tokens", values, values.dtype)
        if corpus.has_labels:
            scan.index.extend("learnt", tokens.learnt[: len(values)], bool)
        self.doubts.update(tokens.doubts)
        corpus.tokens += len(values)
        corpus.documents += int(np.count_nonzero(lengths))
        self._next_id += len(lengths)
        scan.report(corpus.tokens // self._source.length)
        return lengths[lengths > 0]

    def _within_room(self, lengths: Array) -> Array:
        """Those of the documents that are needed to fill `limit` rows."""
        source, taken = self._source, lengths
        if source.documents == "whole":
            longest = source.length * (source.too_long != "skip")
            taken = np.where(lengths > source.length, longest, lengths)
        starts = taken.cumsum() - taken
        count = int(starts.searchsorted(self.room))
        if source.documents == "split":
            lengths = np.minimum(lengths, self.room - starts)
        self.room = max(0, self.room - int(taken.sum()))
        return lengths[:count]

    def _leave_out(self, document: str, fault: str | None) -> None:
        if fault is None:
            self._scan.ledger.leave_out("documents that have no tokens", document)
            return
        complaint = f"{document} cannot be packed: {fault}"
        if not self._scan.skips:
            raise DataError(f"{complaint} (on_error: skip would leave it out)")
        self._scan.ledger.leave_out("documents that cannot be read", document)
        self._corpus.skipped += 1
        if self._corpus.skipped <= _FAULTS_NAMED:
            self._corpus.warnings.append(f"skipped: {complaint}")
