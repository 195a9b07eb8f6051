"""Refuses a new pipeline whose very first batch could not be stacked."""

import asyncio
import contextlib
from collections.abc import Sequence

from feedline._errors import FeedlineError
from feedline._specs.explain import misplaced
from feedline._specs.user_bases import UserSource
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.picks import Picks
from feedline_service.core.rng import Rng
from feedline_service.execution.runner import Runner
from feedline_service.scheduling.hosted import Hosted
from feedline_service.transforms.steps import run_steps
from feedline_service.workers.interface import WorkerLostError
from feedline_service.workers.pool import ProcessPool

_SAMPLES, _SECONDS = 16, 10.0


async def refuse_ragged_stack(hosted: Hosted) -> None:
    """Only on evidence: an open shape may be the same in every sample, and slowness is no fault.

    Users' code is not tried, since it may be slow to load and may have effects.
    """
    spec = hosted.spec
    open_shaped = [
        name
        for name, field in hosted.plan.fields.items()
        if not field.is_listed and (field.shape is None or None in field.shape)
    ]
    count = min(spec.batch.size, hosted.samples, _SAMPLES)
    has_code = hosted.plan.notes.code_versions or isinstance(spec.source, UserSource)
    if spec.batch.collate != "stack" or not open_shaped or count < 2 or has_code:
        return
    picks, complaint = await hosted.picks_at(spec.seed, 0, range(count)), None
    with contextlib.suppress(TimeoutError, WorkerLostError, FeedlineError):
        async with asyncio.timeout(_SECONDS), ProcessPool(1) as pool:
            complaint = await pool.run(
                hosted.recipe, _first_misfit, picks, open_shaped, lane=None, timeout=_SECONDS
            )
    if complaint:
        way_out = "resize or crop to one size, or set collate to pad or list"
        raise misplaced(f"{complaint}; {way_out}", ("batch", "collate"))


def _first_misfit(runner: Runner, picks: Picks, names: Sequence[str]) -> str | None:
    first: dict[str, tuple[list[int], str]] = {}
    for sample_id, occurrence in zip(picks.ids, picks.occurrences, strict=True):
        rng = Rng(picks.seed, picks.epoch, sample_id, occurrence)
        try:
            run_steps(runner.plan.steps, sample := runner.reader.read(sample_id, rng), rng)
        except (BadSampleError, ChangedDataError, OSError):
            continue  # It will fail, or be skipped, when its turn comes.
        for name in (name for name in names if hasattr(sample[name], "shape")):
            shape, where = list(sample[name].shape), runner.reader.name(sample_id)
            if (model := first.setdefault(name, (shape, where)))[0] != shape:
                return (
                    f"cannot stack the field {name!r}: it has shape {model[0]} in {model[1]} "
                    f"but {shape} in {where}"
                )
    return None
