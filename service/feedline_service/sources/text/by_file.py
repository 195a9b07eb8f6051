"""Gives a source's tokens, and tokenises only the files whose tokens are not in the store."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee
from typing import Any, NamedTuple

import numpy as np
import xxhash

from feedline._wire.tensors import Array
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.sources.jobs import Run, results_of
from feedline_service.sources.reader import Reader, Scan, reader_revisions
from feedline_service.sources.text.tokenizing import Tokenizing, Tokens
from feedline_service.storage.roots import reading

FORMAT_VERSION = 1
"""It also goes up if the same documents and tokenizer come to give other tokens."""
_NOT_OF_ONE_FILE = ("path", "limit", "name_field")


class _Part(NamedTuple):
    """Documents whose tokens are kept together."""

    run: Run
    key: str | None = None
    is_stored: bool = False
    kept: Array | None = None
    """True for each that the source gives, unless it gives them all."""


def tokens_of(reader: Reader[Any], job: Tokenizing, scan: Scan) -> Iterator[Tokens]:
    """Of each of the reader's samples, in order."""
    parts, ahead = tee(_parts_of(reader, job, scan))
    made = results_of(job, (part.run for part in ahead if not part.is_stored), scan)
    for part in parts:
        if part.is_stored:
            tokens = _stored(part, job, scan)
        else:
            tokens = _storing(part, _up_to(len(part.run.ids), made), job, scan)
        yield from tokens if part.kept is None else _only(part.kept, tokens)


def _up_to(documents: int, results: Iterator[Tokens]) -> Iterator[Tokens]:
    while documents:
        yield (tokens := next(results))
        documents -= len(tokens.lengths)


def _only(kept: Array, results: Iterable[Tokens]) -> Iterator[Tokens]:
    for tokens in results:
        yield tokens.only(kept[: len(tokens.lengths)])
        kept = kept[len(tokens.lengths) :]


def _stored(part: _Part, job: Tokenizing, scan: Scan) -> Iterator[Tokens]:
    assert scan.tokens
    assert part.key
    with scan.tokens.reading(part.key) as records:
        if records:
            yield from map(Tokens.of_stored, records)
            return
    yield from _storing(part, results_of(job, [part.run], scan), job, scan)


def _storing(
    part: _Part, results: Iterator[Tokens], job: Tokenizing, scan: Scan
) -> Iterator[Tokens]:
    if not (scan.tokens and part.key):
        yield from results
        return
    with scan.tokens.writing(part.key, job.folder.parent) as write:
        for tokens in results:
            write(tokens.stored())
            yield tokens


def _parts_of(reader: Reader[Any], job: Tokenizing, scan: Scan) -> Iterator[_Part]:
    fields, chain = reader.index.summary.fields, job.chain
    used = sorted({job.field, job.labels or "", *(chain.touches if chain else ())} & fields.keys())
    leaves, store = list(reader.leaves()), scan.tokens
    are_as_given = all(
        leaf.index.summary.fields.get(name) == fields[name] for leaf, _ in leaves for name in used
    )
    if not (store and are_as_given) or (chain and not chain.identity):
        yield _Part(Run(range(len(reader))))
        return
    recipe = [FORMAT_VERSION, job.expected, chain and chain.identity, job.field, job.labels]
    reading_ahead = replace(job).leaves
    for number, (leaf, (_, picked)) in enumerate(zip(reading_ahead, leaves, strict=True)):
        if not leaf.stored_files():
            yield _Part(Run(range(len(leaf)) if picked is None else picked, number))
        for ids, content in _files_of(leaf, picked, used):
            key, here = digest([recipe, content]), _within(ids, picked)
            if len(here) == len(ids):
                yield _Part(Run(ids, number), key, store.has(key))
            elif store.has(key) or 2 * len(here) >= len(ids):  # The rest may well be wanted later.
                yield _Part(Run(ids, number), key, store.has(key), np.isin(ids, here))
            else:
                key = digest([key, xxhash.xxh3_128_hexdigest(np.subtract(here, ids.start).data)])
                yield _Part(Run(here, number), key, store.has(key))


def _within(ids: range, picked: Array | None) -> range | Array:
    return ids if picked is None else picked[slice(*picked.searchsorted([ids.start, ids.stop]))]


def _files_of(
    leaf: Reader[Any], picked: Array | None, used: list[str]
) -> Iterator[tuple[range, object]]:
    """The ids of each file that has a sample to give, and what stands for all its samples."""
    summary = leaf.index.summary
    spec = {
        key: each for key, each in leaf.source._document().items() if key not in _NOT_OF_ONE_FILE
    }
    types = {name: field.to_json() for name, field in summary.fields.items()}
    how = [spec, types, summary.private.get("columns"), reader_revisions(leaf.source)]
    for ids, digest_of_bytes in leaf.stored_files():
        if len(_within(ids := ids[: max(0, len(leaf) - ids.start)], picked)):
            of_bytes = digest_of_bytes and [how, digest_of_bytes(), len(ids)]
            yield ids, of_bytes or _digest_of_values(leaf, ids, used)


def _digest_of_values(leaf: Reader[Any], ids: range, used: list[str]) -> str:
    total = xxhash.xxh3_128(repr(used).encode())
    for sample_id in ids:
        try:
            sample = leaf.read(sample_id, Rng(0, 0, sample_id, 0))
            total.update(pickle.dumps([sample[name] for name in used]))
        except BadSampleError as error:
            total.update(pickle.dumps(str(error)))
        except (OSError, ChangedDataError):
            with reading(leaf.name(sample_id)):
                raise
    return total.hexdigest()
