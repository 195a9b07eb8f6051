"""A worker's side of a pipeline: it opens the source and plan, and picks how to make samples."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from feedline._errors import ConflictError
from feedline._specs.pipeline import PipelineSpec
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.picks import Picks
from feedline_service.execution.caching.samples import SampleCache
from feedline_service.execution.lone_sample import apply_to_body
from feedline_service.execution.one_by_one import OneByOne
from feedline_service.execution.outcomes import Made, Rows
from feedline_service.execution.stacking import REWRITE, can_stack, make_sliced, make_together
from feedline_service.sources.reader import open_source, reader_revisions
from feedline_service.storage.cache_folder import CacheFolder
from feedline_service.storage.index import Index
from feedline_service.storage.site import Site
from feedline_service.storage.state import cache_beside
from feedline_service.transforms.planner import make_plan, widened_by_the_client
from feedline_service.transforms.vocabularies import StoredVocabularies

_KERNELS_REVISION = 1  # Goes up whenever a kernel of our own changes its bytes.


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make any sample of a pipeline."""

    key: str
    spec: PipelineSpec
    folder: Path
    """The index."""
    site: Site
    code: Mapping[str, object] | None = None
    """What the server runs, and so what each worker must."""
    moved_from: Path | None = None

    @property
    def cache_folder(self) -> CacheFolder:
        """The server's, which a worker on another machine can use only if it sees that too."""
        path = cache_beside(self.moved_from or self.folder)
        return CacheFolder(path, self.site.limits.max_cache_bytes)

    def moved_to(self, folder: Path) -> "Recipe":
        return replace(self, folder=folder, moved_from=self.moved_from or self.folder)

    def open(self) -> "Runner":
        """For a worker. The server makes a Runner too, but runs none of the user's code."""
        runner = Runner(self, in_worker=True)
        for part, expected in (self.code or {}).items():
            if (found := runner.code[part]) != expected:
                raise ConflictError(
                    f"a worker is refused: its {part} are {found}, and the server's {expected}; "
                    "install the same on both, and restart them"
                )
        for prepare in (runner.reader.prepare, *runner.plan.notes.preparations):
            prepare()
        return runner


class Runner:
    def __init__(self, recipe: Recipe, *, in_worker: bool = False) -> None:
        spec, self.index = recipe.spec, Index(recipe.folder)
        self.reader = open_source(spec.source, self.index, recipe.site)
        self.tables = StoredVocabularies(recipe.folder)
        fields = self.index.summary.fields
        self.plan = make_plan(spec.transforms, fields, recipe.site.limits, self.tables)
        cache = None
        self._slice_types = None if self.plan.steps else self.reader.slice_types
        self._stacks = self.reader.reads_stacks and can_stack(fields, self.plan)
        if self._stacks:
            self.plan = replace(self.plan, rewrites=[*self.plan.rewrites, REWRITE])
        if self._slice_types:
            self.plan = widened_by_the_client(self.plan, fields, self._slice_types)
        elif spec.cache and not self._stacks:  # Slices and stacks are quicker than any cache.
            cache = SampleCache(
                recipe.cache_folder, self.reader, self.plan.steps, _KERNELS_REVISION
            )
            if not in_worker:
                self.plan = cache.claimed_for(self.plan)
        self._one_by_one = OneByOne(self.reader, self.plan, cache)

    @property
    def implementations(self) -> list[str]:
        return sorted([*self.plan.notes.implementations, *reader_revisions(self.reader.source)])

    @property
    def code(self) -> dict[str, object]:
        notes = self.plan.notes
        return {
            "kernels": [_KERNELS_REVISION, self.implementations],
            "plugin versions": [self.reader.source._code_version(), *notes.code_versions],
        }

    def make(self, picks: Picks) -> Made:
        if sliced := self.slice_index(picks):
            return sliced
        if self._stacks and self._chain_works:
            # Whatever goes wrong goes wrong again below, where it is retried or named.
            with contextlib.suppress(BadSampleError, ChangedDataError, OSError):
                return make_together(self.reader, self.plan, picks)
        return self._one_by_one.make(picks)

    @cached_property
    def _chain_works(self) -> bool:
        """Stacked samples all have one shape, so a chain that takes one takes them all."""
        return isinstance(self._one_by_one.make(Picks(0, 0, [0], [0]))[0][0], Rows)

    def slice_index(self, picks: Picks) -> Made | None:
        """Like `make`, if the samples lie ready in the index. It runs no user's code."""
        return make_sliced(self.reader, self.plan, picks) if self._slice_types else None

    def apply(self, body: bytes, seed: int) -> Array:
        """The transforms of one sample from outside the source, as a safetensors file."""
        return apply_to_body(
            self.plan, self.index.summary.fields, body, seed, self.reader.site.limits
        )
