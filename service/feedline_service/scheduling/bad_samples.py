"""The bad samples that a pipeline's streams have met, each once however often it fails."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from feedline._batch import SkippedSample

_MOST_LISTED = 100_000
_REASON_LETTERS = 500
_BLOCK = 1024


class BadSamples:
    def __init__(self, most_listed: int = _MOST_LISTED) -> None:
        self.count = 0
        self.listed: list[SkippedSample] = []
        """In the order met. The count goes on when this is full."""
        self._most_listed = most_listed
        self._seen: defaultdict[int, int] = defaultdict(int)  # A bit for each id, in blocks.

    def add(self, samples: Iterable[SkippedSample]) -> None:
        for sample in samples:
            block, bit = divmod(sample.id, _BLOCK)
            if self._seen[block] >> bit & 1:
                continue
            self._seen[block] |= 1 << bit
            self.count += 1
            if len(self.listed) < self._most_listed:
                cut = "…" * (len(sample.reason) > _REASON_LETTERS)
                self.listed.append(replace(sample, reason=sample.reason[:_REASON_LETTERS] + cut))
