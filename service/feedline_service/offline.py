"""Checks or previews a spec file with workers of its own, and leaves nothing behind."""

import contextlib
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from feedline._errors import SpecError, UsageError
from feedline._specs.pipeline import Pipeline
from feedline._wire.address import Address
from feedline_service.core.limits import Limits
from feedline_service.core.plugins import load_plugins
from feedline_service.hosting.engine import Engine, make_engine
from feedline_service.hosting.engine_thread import EngineThread
from feedline_service.inspecting import checking, previews
from feedline_service.inspecting.contact_sheet import contact_sheet
from feedline_service.inspecting.listening import rows_in_turn
from feedline_service.inspecting.playing import playing_sheet
from feedline_service.inspecting.previews import BatchView
from feedline_service.scheduling.hosted import Hosted

T = TypeVar("T")


@dataclass(frozen=True)
class SpecFile:
    path: Path
    data_root: Sequence[str] | None
    plugin: Sequence[str] | None
    workers: int | None
    allow_hub: bool

    def check(self, every_sample: bool) -> dict[str, Any]:
        return self._run(
            lambda hosted, engine: checking.check(hosted, engine.workers, every_sample)
        )

    def preview(
        self,
        form: str,
        step: int,
        first: int,
        count: int,
        seed: int | None = None,
        batch_size: int | None = None,
        **address: int,
    ) -> tuple[bytes, dict[str, Any]]:
        """What the route of this form, png, webp or wav, and preview.json would answer."""
        if address["rank"] >= address["world_size"]:
            raise UsageError("--rank should be below --world-size")

        def work(hosted: Hosted, engine: Engine) -> Coroutine[Any, Any, tuple[bytes, Any]]:
            start = Address(
                seed=hosted.spec.seed if seed is None else seed,
                batch_size=hosted.batch_size(batch_size),
                offset=0,
                starts="",
                **address,
            )
            shared, rows = (hosted, engine.workers, engine.budget), range(first, first + count)
            return previews.preview(*shared, start, step, rows, partial(_sheet_and_data, form))

        return self._run(work)

    def _run(self, work: Callable[[Hosted, Engine], Coroutine[Any, Any, T]]) -> T:
        load_plugins(self.plugin or ())
        spec = Pipeline.from_file(self.path)._spec
        limits = Limits.configured({"allow_hub": "yes" if self.allow_hub else "no"})
        engine = make_engine(limits, self.data_root, workers=self.workers)
        try:
            with contextlib.closing(EngineThread(engine, spec)) as thread:
                hosted = thread.result(thread.hosted)
                return thread.result(thread.submit(work(hosted, engine)))
        except SpecError as error:
            raise SpecError(f"{self.path}: {error}") from None


def _sheet_and_data(form: str, batch: BatchView) -> tuple[bytes, dict[str, Any]]:
    render = {"webp": playing_sheet, "wav": rows_in_turn}.get(form, contact_sheet)
    return render(batch), previews.as_data(batch)
