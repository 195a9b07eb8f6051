"""A batch, or one sample after each op, for people. All the drawing is done in a worker."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from feedline._errors import FeedlineError, NotFoundError
from feedline._wire.address import Address
from feedline._wire.features import UNDERSTOOD
from feedline._wire.payload import read_payload
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.picks import Picks
from feedline_service.core.rng import Rng
from feedline_service.execution.runner import Runner
from feedline_service.fields.field import OPEN, Field, Fields, Sample
from feedline_service.fields.kinds.nested import LIST, TUPLE
from feedline_service.fields.values import to_value
from feedline_service.inspecting.stages import follow, stages_of
from feedline_service.inspecting.strips import SHRINKING
from feedline_service.inspecting.video_tables import kept_tables
from feedline_service.inspecting.views import FieldView, caption_of, view_field
from feedline_service.scheduling.batches import BatchMaker
from feedline_service.scheduling.budget import Budget, Lease
from feedline_service.scheduling.hosted import Hosted
from feedline_service.transforms.steps import run_steps
from feedline_service.workers.interface import Workers

T = TypeVar("T")
TILE_SIDE, _TRACE_SIDE = 224, 448
_MOST_STAGES, _MOST_PICTURES = 200, 256
_MOST_LARGE = 12  # A long chain's later strips and sounds are small, or its trace would be huge.
_WAV_LETTERS_TO_A_PICTURE = 1 << 17
_SHARE_OF_TIMEOUT = 0.25
_FAILURES = (BadSampleError, ChangedDataError, FeedlineError, OSError)


@dataclass(frozen=True)
class SampleView:
    row: int
    id: int
    name: str
    position: int | None
    """In the epoch's order. A filler has none."""
    caption: str
    fields: list[FieldView]


@dataclass(frozen=True)
class SkippedView:
    id: int
    name: str
    op: str
    reason: str
    position: int | None


@dataclass(frozen=True)
class BatchView:
    epoch: int
    step: int
    steps: int
    rows: int
    samples: list[SampleView]
    skipped: list[SkippedView]


@dataclass(frozen=True)
class StageView:
    op: str
    place: str
    parameters: dict[str, Any]
    fields: list[FieldView]
    """Those that the op works on, and the images that they lie on."""
    changed: list[str]
    """Those that came out different for this sample."""
    error: str | None = None


@dataclass(frozen=True)
class Trace:
    id: int
    name: str
    stages: list[StageView]


@dataclass(frozen=True)
class _Wanted:
    rows: range
    steps: int
    positions: Sequence[int]
    picks: Picks
    """The sample at each of those positions."""


async def preview(
    hosted: Hosted,
    workers: Workers,
    budget: Budget,
    start: Address,
    step: int,
    rows: range,
    render: Callable[[BatchView], T],
    *,
    skip_crashes: bool = False,
) -> T:
    """Makes the very batch that a trainer would get, so MixUp and fillers show too."""
    if step >= (steps := start.steps_left(hosted.order.places, hosted.spec.batch.last)):
        raise NotFoundError(f"there is no step {step}: the epoch has {steps}, counted from 0")
    address = start.after(step)
    maker = BatchMaker(hosted, workers, UNDERSTOOD, skip_crashes=skip_crashes, counts=False)
    budget.admit(maker.expected_bytes(address) or 1)
    with contextlib.closing(Lease(budget)) as lease:
        payload = await maker.make(address, lease, urgent=False)
        pieces = [np.frombuffer(piece, np.uint8) for piece in payload.pieces]
        positions = hosted.order.positions_of(address)
        picks = await hosted.picks_at(address.seed, address.epoch, positions, address.starts)
        wanted = _Wanted(rows, steps, positions, picks)
        return await hosted.in_a_worker(workers, _view_batch, pieces, wanted, render)


async def trace(hosted: Hosted, workers: Workers, seed: int, epoch: int, position: int) -> bytes:
    """A `Trace`, as JSON."""
    if position >= hosted.samples:
        raise NotFoundError(f"there is no position {position}: the epoch has {hosted.samples}")
    picks = await hosted.picks_at(seed, epoch, [position])
    return await hosted.in_a_worker(workers, _trace, picks)


def as_data(view: BatchView | Trace) -> dict[str, Any]:
    """A batch's WAVs are left out, since they would outweigh all else many times over."""
    data = asdict(view)
    for field in (field for sample in data.get("samples", ()) for field in sample["fields"]):
        if field["sound"]:
            field["sound"]["wav"] = None
    return data


def as_json(view: BatchView | Trace) -> bytes:
    return json.dumps(as_data(view), separators=(",", ":")).encode()


def _view_batch(
    runner: Runner, pieces: list[Array], wanted: _Wanted, render: Callable[[BatchView], T]
) -> T:
    batch, _ = read_payload(np.concatenate(pieces))
    if wanted.rows.start >= len(batch.ids):
        raise NotFoundError(f"there is no row {wanted.rows.start}: the batch has {len(batch.ids)}")
    last, samples, ids = (
        stages_of(runner, runner.transforms)[-1],
        batch.unbatch(),
        batch.ids.tolist(),
    )
    # Rows keep the order of positions, less those that were skipped.
    order = list(zip(wanted.picks.ids, wanted.positions, strict=True))
    ahead = iter(order)
    positions = [
        next(position for there, position in ahead if there == sample_id) if valid else None
        for sample_id, valid in zip(ids, batch.valid, strict=True)
    ]
    views, pictures, patience = [], 0, math.inf
    rate_keys = _rate_keys(last.fields)
    # To show those is to decode.
    if rate_keys or any(each.tables or each.audio_limits for each in last.meanings.values()):
        patience = _SHARE_OF_TIMEOUT * runner.reader.site.limits.sample_timeout
    deadline = time.monotonic() + patience
    for row in wanted.rows[: len(ids) - wanted.rows.start]:
        sample = {name: as_held(value) for name, value in samples[row].items()}
        if rate_keys:
            sample |= _rates(runner, wanted.picks, ids[row], rate_keys)
        fields = [view_field(name, sample, last, TILE_SIDE) for name in last.fields]
        origin = runner.reader.name(ids[row])
        views.append(SampleView(row, ids[row], origin, positions[row], caption_of(fields), fields))
        pictures += sum(map(_as_many_pictures, fields))
        if pictures >= _MOST_PICTURES or time.monotonic() > deadline:
            break
    places = dict(order)
    skipped = [SkippedView(**asdict(bad), position=places.get(bad.id)) for bad in batch.skipped]
    return render(BatchView(batch.epoch, batch.step, wanted.steps, len(ids), views, skipped))


def _rate_keys(fields: Fields) -> set[str]:
    rates = (field.sound.sample_rate for field in fields.values() if field.sound)
    return {rate for rate in rates if isinstance(rate, str)}


def _rates(runner: Runner, picks: Picks, sample_id: int, keys: set[str]) -> Sample:
    """A batch does not hold its files' own rates, so the sample is made again as far as those."""
    occurrence = dict(zip(picks.ids, picks.occurrences, strict=True)).get(sample_id, 0)
    rng = Rng(picks.seed, picks.epoch, sample_id, occurrence)
    with contextlib.suppress(*_FAILURES):
        sample = runner.reader.read(sample_id, rng)
        for step in runner.plan.steps:
            run_steps([step], sample, rng)
            if keys <= sample.keys():
                return {key: sample[key] for key in keys}
    return {}


def _as_many_pictures(field: FieldView) -> int:
    if field.sound and field.sound.wav:
        return math.ceil(len(field.sound.wav) / _WAV_LETTERS_TO_A_PICTURE)
    if field.clip:
        return math.ceil(field.clip.rows * field.clip.columns / SHRINKING**2)
    return bool(field.picture)


def as_held(value: Any) -> Any:
    is_list = isinstance(value, list) and not all(isinstance(each, str | bytes) for each in value)
    return to_value(
        value, Field(LIST) if is_list else Field(TUPLE) if type(value) is tuple else OPEN
    )


def _trace(runner: Runner, picks: Picks) -> bytes:
    with kept_tables(runner):
        return as_json(_traced(runner, picks))


def _traced(runner: Runner, picks: Picks) -> Trace:
    stages, sample_id = stages_of(runner, runner.transforms)[:_MOST_STAGES], picks.ids[0]
    rng = Rng(picks.seed, picks.epoch, sample_id, picks.occurrences[0])
    samples = follow(runner, stages, rng, sample_id)
    views: list[StageView] = []
    before: dict[str, Any] = {}
    for stage in stages:
        heading = stage.name, stage.place, stage.parameters
        try:
            sample = next(samples)
        except _FAILURES as error:
            views.append(StageView(*heading, [], [], str(error)))
            break
        changed = [name for name in stage.fields if _differs(sample[name], before.get(name))]
        touched = {*changed, *(name for step in stage.steps for name in step.touches)}
        touched |= {stage.fields[name].on or name for name in changed}
        shown = (name for name in stage.fields if name in touched)
        large = sum(bool(field.clip or field.sound) for view in views for field in view.fields)
        side = _TRACE_SIDE if large < _MOST_LARGE else TILE_SIDE // SHRINKING
        fields = [view_field(name, sample, stage, side) for name in shown]
        views.append(StageView(*heading, fields, changed))
        before = sample
    return Trace(sample_id, runner.reader.name(sample_id), views)


def _differs(new: Any, old: Any) -> bool:
    if isinstance(new, np.ndarray) and isinstance(old, np.ndarray):
        return new.dtype != old.dtype or not np.array_equal(new, old)
    return new is not old
