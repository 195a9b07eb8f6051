"""One pipeline's cache. Whatever goes wrong with it costs only speed."""

import contextlib
import math
import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline._specs.user_code import UserSource
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.execution.caching.entries import read_entry, write_entry
from feedline_service.execution.caching.prefix import cache_key, cached_steps, sentence_about
from feedline_service.fields.field import Sample
from feedline_service.media.images.lazy import Lazy, pixels_of
from feedline_service.sources.reader import Reader
from feedline_service.storage.cache_folder import CacheFolder
from feedline_service.storage.cache_store import Store
from feedline_service.transforms.chain import Step
from feedline_service.transforms.planner import Plan

_PAUSE_AFTER_FAILURE = 10.0
_LAYOUT_BYTES = 512  # About what an entry holds beside its values.
_STAMP_MASK = (1 << 64) - 1

Start = tuple[Sample, Sequence[Step], bool]
"""A sample, the steps that are left to run on it, and whether it came from the cache."""


class SampleCache:
    def __init__(
        self, folder: CacheFolder, reader: Reader[Any], steps: Sequence[Step], kernels_revision: int
    ) -> None:
        self._folder, self._reader, self._steps = folder, reader, steps
        self._cached = cached_steps(steps)
        self._rest = steps[len(self._cached) :]
        self._key = cache_key(reader, self._cached, kernels_revision)
        self._store: Store | None = None
        self._no_writes_until = 0.0

    def claimed_for(self, plan: Plan) -> Plan:
        """For the server: a plan that tells of the cache, and keeps it for as long as it lives."""
        source, warnings = self._reader.source, plan.notes.warnings
        if isinstance(source, UserSource) and self._reader.stamp(0) is None:
            warnings.append(
                f"nothing is cached, since {source._name} counts as random; if each position "
                "always holds the same item, declare it with deterministic=True"
            )
            return plan
        try:
            claim = self._folder.claim(self._key)
        except OSError as error:
            warnings.append(f"nothing is cached: cannot use {self._folder.path} ({error.strerror})")
            return plan
        plan = replace(plan, rewrites=[*plan.rewrites, sentence_about(self._cached)])
        weakref.finalize(plan, claim.close)
        return plan

    def begin_task(self) -> None:
        """With no claim in reach, as on another machine, a worker keeps nothing."""
        self._reader.site.roots.renew_stamps()
        with contextlib.suppress(OSError):
            if self._store and self._store.is_current():
                return
        self._store = None
        with contextlib.suppress(OSError):
            self._store = Store(self._folder, self._key, len(self._reader))

    def start(self, sample_id: int, rng: Rng) -> Start:
        # Stamped before it is read, so that a change in between is noticed the next time.
        if not (store := self._store) or (stamp := self._reader.stamp(sample_id)) is None:
            return self._reader.read(sample_id, rng), self._steps, False
        stamp &= _STAMP_MASK
        try:
            if (entry := store.get(sample_id, stamp)) is not None:
                return read_entry(entry), self._rest, True
        except OSError:
            pass
        offer = partial(self._offer, store, sample_id, stamp)
        filling = Step("filling the cache", b"", offer, frozenset(), {})
        return self._reader.read(sample_id, rng), [*self._cached, filling, *self._rest], False

    def _offer(self, store: Store, sample_id: int, stamp: int, sample: Sample, _: Rng) -> None:
        """A lazy image is computed only if it will be kept. Any other keeps its shortcuts."""
        if time.monotonic() < self._no_writes_until:
            return
        try:
            if store.has_room(sample_id, stamp, _LAYOUT_BYTES + sum(map(_size, sample.values()))):
                lazy = [name for name, value in sample.items() if isinstance(value, Lazy)]
                sample.update({name: pixels_of(sample[name]) for name in lazy})
                store.put(sample_id, stamp, write_entry(sample))
        except BadSampleError:
            pass  # The later steps judge it, as they would with no cache.
        except OSError:
            self._no_writes_until = time.monotonic() + _PAUSE_AFTER_FAILURE


def _size(value: Any) -> int:
    """Roughly."""
    if isinstance(value, bytes | str):
        return len(value)
    return int(math.prod(value.shape) * value.dtype.itemsize) if hasattr(value, "dtype") else 0
