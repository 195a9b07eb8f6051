"""Checks or previews a spec file with workers of its own, and leaves nothing behind."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from feedline._api.progress import show_progress
from feedline._errors import SpecError, UsageError
from feedline._specs.pipeline import Pipeline, PipelineSpec
from feedline._wire.address import Address
from feedline_service.core.limits import Limits
from feedline_service.core.plugins import load_plugins
from feedline_service.indexing.building import build_index
from feedline_service.inspecting import checking, previews
from feedline_service.inspecting.contact_sheet import contact_sheet
from feedline_service.inspecting.previews import BatchView
from feedline_service.scheduling.budget import Budget
from feedline_service.scheduling.hosted import Hosted
from feedline_service.storage.objects import ANY_URL
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site
from feedline_service.storage.state import StateFolder
from feedline_service.workers.interface import Workers
from feedline_service.workers.pool import ProcessPool

T = TypeVar("T")


@dataclass(frozen=True)
class SpecFile:
    path: Path
    data_root: Sequence[str] | None
    plugin: Sequence[str] | None
    workers: int | None
    allow_hub: bool

    def check(self, every_sample: bool) -> dict[str, Any]:
        return self._run(lambda hosted, pool: checking.check(hosted, pool, every_sample))

    def preview(
        self,
        step: int,
        first: int,
        count: int,
        seed: int | None = None,
        batch_size: int | None = None,
        **address: int,
    ) -> tuple[bytes, dict[str, Any]]:
        """What preview.png and preview.json would answer."""
        if address["rank"] >= address["world_size"]:
            raise UsageError("--rank should be below --world-size")

        def work(hosted: Hosted, pool: Workers) -> Awaitable[tuple[bytes, dict[str, Any]]]:
            start = Address(
                seed=hosted.spec.seed if seed is None else seed,
                batch_size=batch_size or hosted.spec.batch.size,
                offset=0,
                **address,
            )
            budget, rows = Budget(hosted.limits.max_buffer_bytes), range(first, first + count)
            return previews.preview(hosted, pool, budget, start, step, rows, _sheet_and_data)

        return self._run(work)

    def _run(self, work: Callable[[Hosted, Workers], Awaitable[T]]) -> T:
        load_plugins(self.plugin or ())
        spec = Pipeline.from_file(self.path)._spec
        try:
            return asyncio.run(self._host(spec, work))
        except SpecError as error:
            raise SpecError(f"{self.path}: {error}") from None

    async def _host(self, spec: PipelineSpec, work: Callable[[Hosted, Workers], Awaitable[T]]) -> T:
        limits = Limits.configured({"allow_hub": "yes" if self.allow_hub else "no"})
        # With no roots named, the caller may read all that it could read anyway.
        site = Site(Roots.of(self.data_root or [".", "/", ANY_URL]), limits)
        with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
            state = StateFolder(Path(folder))
            async with ProcessPool(self.workers) as pool:
                record = await build_index(spec, site, state, show_progress)
                return await work(Hosted(spec, state.index_path(record.index), site), pool)


def _sheet_and_data(batch: BatchView) -> tuple[bytes, dict[str, Any]]:
    return contact_sheet(batch), asdict(batch)
