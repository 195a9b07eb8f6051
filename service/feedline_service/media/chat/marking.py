"""Finds the tokens that spans of a text became. The tokenizers library has no offsets from 1.0 on.

An added token stands for known letters, which gives a foothold. From the last one before a span's
edge, the text up to that edge is tokenised, and compared with the tokens of the whole.
"""

from bisect import bisect_left
from functools import lru_cache

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.media.chat.rendering import Span
from feedline_service.media.tokenizer import Tokenizer

_REMEMBERED_LETTERS = 64


class Marker:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._literals = {tokenizer.id_of(text, "token"): text for text in tokenizer.literals}
        self._is_literal = np.zeros(max(self._literals, default=0) + 2, bool)
        self._is_literal[list(self._literals)] = True
        self._encode_header = lru_cache(256)(self._encode)

    def marks(self, text: str, ids: Array, spans: list[Span]) -> Array:
        """True for each token that has a letter in a span."""
        letters, tokens = [0], [0]
        searched = 0
        for place in np.flatnonzero(self._is_literal.take(ids, mode="clip")).tolist():
            literal = self._literals[ids.item(place)]
            if (found := text.find(literal, searched)) < 0:  # An unknown letter's token, perhaps.
                letters, tokens = [0], [0]
                break
            letters.append(found)
            tokens.append(place)
            searched = found + len(literal)

        def count_before(edge: int) -> tuple[int, bool]:
            foothold = max(bisect_left(letters, edge) - 1, 0)
            count, is_astride = self._covered(
                text[letters[foothold] : edge], ids[tokens[foothold] :]
            )
            return tokens[foothold] + count, is_astride

        marks = np.zeros(len(ids), bool)
        for start, end in spans:
            if start < end:
                last = len(ids) if end == len(text) else sum(count_before(end))
                marks[count_before(start)[0] : last] = True
        return marks

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, False).tolist()
        return ids

    def _covered(self, text: str, ids: Array) -> tuple[int, bool]:
        """How many of the ids lie within the text, and whether the next begins within it."""
        own = (self._encode_header if len(text) <= _REMEMBERED_LETTERS else self._encode)(text)
        if own == (theirs := ids[: len(own)].tolist()):
            return len(own), False
        # What follows a text can change how its end is tokenised, but not what that spells.
        differences = (
            n for n, (one, other) in enumerate(zip(own, theirs, strict=False)) if one != other
        )
        count, spelt = next(differences, len(theirs)), self._tokenizer.decode(own)
        so_far = self._tokenizer.decode(theirs[:count])
        while so_far != spelt and count < len(ids):
            further = self._tokenizer.decode(ids[: count + 1].tolist())
            if _letters_begun(further) > len(spelt):
                return count, True
            count, so_far = count + 1, further
        return count, False


def _letters_begun(text: str) -> int:
    """Tokens may end within a letter, whose bytes so far are then spelt as U+FFFD."""
    return len(text.rstrip("\ufffd")) + text.endswith("\ufffd")
