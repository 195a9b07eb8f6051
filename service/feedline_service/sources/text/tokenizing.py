"""Turns documents into tokens, in a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from feedline._errors import ConflictError, SpecError
from feedline._wire.tensors import Array
from feedline_service.core.digests import digest
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import UNLEARNT, Sample
from feedline_service.media.tokenizer import Tokenizer, library, load
from feedline_service.sources.jobs import SampleJob


class Tokens(NamedTuple):
    """Those of consecutive documents."""

    values: Array
    learnt: Array
    """Whether each is learnt. It is empty if the documents have no labels."""
    lengths: Array
    """Of each document. It is 0 for one that is empty or bad."""
    faults: dict[int, str]
    """What is wrong with the bad ones, by their places in `lengths`."""
    doubts: list[str]

    def only(self, kept: Array) -> Self:
        """`kept` is true or false for each document."""
        tokens, places = kept.repeat(self.lengths), kept.cumsum() - 1
        return self._replace(
            values=self.values[tokens],
            learnt=self.learnt[tokens[: len(self.learnt)]],
            lengths=self.lengths[kept],
            faults={int(places[n]): fault for n, fault in self.faults.items() if kept[n]},
        )

    def stored(self) -> bytes:
        arrays = [(each.dtype.str, each.data) for each in (self.values, self.learnt, self.lengths)]
        return msgspec.msgpack.encode([arrays, self.faults, self.doubts])

    @classmethod
    def of_stored(cls, record: bytes) -> Self:
        arrays, faults, doubts = msgspec.msgpack.decode(record)
        values, learnt, lengths = (np.frombuffer(data, dtype) for dtype, data in arrays)
        return cls(values, learnt, lengths, faults, doubts)


@dataclass(frozen=True)
class Encoding:
    """How one document becomes tokens."""

    definition: str | None
    """The tokenizer's."""
    add_special_tokens: bool
    eos: int | None
    dtype: str
    takes_text: bool

    @property
    def identity(self) -> str:
        """Of all that decides the tokens here and now."""
        settings = [self.add_special_tokens, self.eos, self.dtype, self.takes_text]
        return digest([self.definition, self.definition and library().__version__, settings])

    @cached_property
    def _ending(self) -> Array:
        return np.array([] if self.eos is None else [self.eos], self.dtype)

    @cached_property
    def _text_ending(self) -> Array:
        has_own = self.add_special_tokens and self._tokenizer.ends_texts_with(self.eos)
        return self._ending[:0] if has_own else self._ending

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        assert self.definition
        return load(self.definition)

    @cached_property
    def _largest_id(self) -> int:
        return self._tokenizer.largest_id() if self.definition else np.iinfo(np.int32).max

    def pieces(self, document: Any, field: str) -> tuple[Array, ...]:
        """Its tokens and what follows them, or nothing if it has none."""
        if isinstance(document, str):
            if not self.takes_text:
                raise SpecError("a tokenizer and an eos_token (or null) are required for text")
            ids = self._tokenizer.encode(document, self.add_special_tokens)
            return (ids, self._text_ending) if document and len(ids) else ()
        if isinstance(document, list | np.ndarray) and np.shape(document) == (0,):
            return ()
        if not (isinstance(document, np.ndarray) and (ids := document).ndim == 1):
            raise BadSampleError(f"{field!r} is not one text, nor a list of token ids")
        if ids.dtype.kind not in "iu":
            raise BadSampleError(f"{field!r} holds {ids.dtype}, and token ids are whole numbers")
        if (low := int(ids.min())) < 0 or int(ids.max()) > self._largest_id:
            stray = low if low < 0 else ids.max()
            raise BadSampleError(f"{field!r} has {stray}, and ids are from 0 to {self._largest_id}")
        return (ids,) if int(ids[-1]) == self.eos else (ids, self._ending)


@dataclass(frozen=True)
class Tokenizing(SampleJob[Tokens]):
    field: str
    labels: str | None
    """The field that says which tokens are learnt."""
    encoding: Encoding
    expected: str
    """The encoding's identity where the source is indexed."""

    def prepare(self) -> None:
        if self.encoding.identity != self.expected:
            raise ConflictError(
                f"a worker has tokenizers {library().__version__}, and the server another release; "
                "install the same on both, and restart them"
            )
        if self.encoding.definition:
            load(self.encoding.definition)
        super().prepare()

    def take(self, sample: Sample) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """The pieces of its tokens, and of whether they are learnt."""
        pieces = self.encoding.pieces(sample[self.field], self.field)
        if not (self.labels and pieces):
            return pieces, ()
        ids, labels = pieces[0], np.asarray(sample[self.labels])
        if labels.shape != ids.shape or ((learnt := labels == ids) == (labels == UNLEARNT)).any():
            raise BadSampleError(
                f"{self.labels!r} should have, for each of {self.field!r}, that id or {UNLEARNT}; "
                "labels must not be shifted"
            )
        return pieces, (learnt, *(learnt[-1:].repeat(len(ending)) for ending in pieces[1:]))

    def joined(self, taken: Sequence[Any], doubts: set[str]) -> Tokens:
        faults = {n: str(each) for n, each in enumerate(taken) if isinstance(each, BadSampleError)}
        pairs = (((), ()) if n in faults else each for n, each in enumerate(taken))
        documents, marks = zip(*pairs, strict=True)
        return Tokens(
            _end_to_end(documents, self.encoding.dtype),
            _end_to_end(marks, "bool"),
            np.array([sum(map(len, pieces)) for pieces in documents], np.int64),
            faults,
            sorted(doubts),
        )


def _end_to_end(documents: Sequence[Sequence[Array]], dtype: str) -> Array:
    pieces = [np.empty(0, dtype), *chain.from_iterable(documents)]
    return np.concatenate(pieces, dtype=dtype, casting="unsafe")
