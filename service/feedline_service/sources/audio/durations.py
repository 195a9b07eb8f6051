"""How long each sample's recording lasts: by its manifest, or else by its header."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.field import Sample
from feedline_service.media.audio.waveforms import seconds_of
from feedline_service.sources.jobs import Run, SampleJob, measured_by
from feedline_service.sources.reader import Lowered, Reader, Scan

AUDIO = "audio"
STATED, LONGEST = "stated seconds", "longest seconds"
"""For `Reader.indexed_measures`: what a manifest says of `AUDIO`, and the most it can be."""


def durations_of(
    reader: Reader[Any],
    name: str,
    scan: Scan,
    chain: Lowered | None = None,
    rate: int = 0,
    ids: Array | None = None,
) -> Array:
    """Of a field after any `chain`, with NaN for a bad sample. With a `rate`, it is a waveform."""
    run = Run(range(len(reader)) if ids is None else ids)
    site = replace(scan.site, unread=frozenset(() if chain else [name]))
    source, index = reader.source._for_reading(), reader.index
    job = _Timing(source, index.folder, site, chain, name, rate, prefix=index.prefix)
    return measured_by(job, run, scan, np.float64)


@dataclass(frozen=True)
class _Timing(SampleJob[Array]):
    name: str
    rate: int

    def take(self, sample: Sample) -> float:
        value = sample[self.name]
        if self.rate:
            return sum(np.shape(value)[-1:]) / self.rate
        return seconds_of(value, self.site.limits)

    def joined(self, taken: Sequence[Any], doubts: set[str]) -> Array:
        return np.array([np.nan if isinstance(each, BadSampleError) else each for each in taken])
