"""Stops a run that is skipping most of its data."""

from dataclasses import dataclass

from feedline._batch import Batch
from feedline._errors import DataError

_ALWAYS_ALLOWED = 50  # So that a few bad samples in a row are not taken for the whole.


@dataclass(frozen=True)
class SkipCount:
    """Of one rank's samples, in the part of an epoch that it has been through."""

    skipped: int = 0
    seen: int = 0

    def after(self, batch: Batch, max_skipped: float) -> "SkipCount":
        skipped = self.skipped + len(batch.skipped)
        seen = self.seen + len(batch.skipped) + int(batch.valid.sum())
        if batch.skipped and skipped > max(_ALWAYS_ALLOWED, max_skipped * seen):
            bad = batch.skipped[-1]
            raise DataError(
                f"{skipped:,} of {seen:,} samples so far in this epoch were skipped, above the "
                f"limit of {max_skipped:.0%}; the last, {bad.name}, failed in {bad.op}: "
                f"{bad.reason}. Mend the data or the pipeline, or raise the loader's max_skipped"
            )
        return SkipCount(skipped, seen)
