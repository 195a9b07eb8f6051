"""Where a worker's time goes, stage by stage."""

import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from feedline._wire.verdict import READING
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.media.audio.waveforms import Undecoded
from feedline_service.media.images.frames import Unmade
from feedline_service.media.images.grid import Grid
from feedline_service.transforms.image_steps import FlipLazily, MoveLast
from feedline_service.transforms.steps import Postponing, Step, run_steps

PACKING = "packing"
_PUT_OFF = Unmade | Grid | Undecoded
_TIMED_EVERY_SECONDS = 0.001  # Quicker samples take turns to be timed, so that it costs under 1%.


@dataclass
class Cost:
    """Of one task."""

    work: float = 0.0
    """Seconds, less any wait for remote storage."""
    stages: dict[str, float] = field(default_factory=dict)
    """Seconds by the clock."""
    storage_wait: float = 0.0
    """The part of reading in which the worker was not computing."""
    cache_hits: int = 0
    cache_misses: int = 0
    doubts: tuple[str, ...] = ()
    """All that its worker has had about this pipeline."""


def _usage() -> tuple[float, int]:
    """The process's CPU time, and how often it has given its core up."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime, usage.ru_nvcsw


@lru_cache(1024)
def _joined(*stages: str) -> str:
    return " + ".join(dict.fromkeys(" + ".join(stages).split(" + ")))


class Stopwatch:
    """Times some of a task's samples, and shares the task's time out as they did."""

    def __init__(self) -> None:
        self.cost = Cost(stages={READING: 0.0})
        self._cpu, self._sleeps = _usage()
        self._started = self._mark = self._due = time.perf_counter()
        self._is_timing = False
        self._unpaid: dict[str, str] = {}

    def begin_sample(self) -> None:
        self._mark = time.perf_counter()
        self._is_timing = self._mark >= self._due
        if self._is_timing:
            self._due = self._mark + _TIMED_EVERY_SECONDS

    def end_reading(self, is_hit: bool | None) -> None:
        if is_hit is not None:
            self.cost.cache_hits += is_hit
            self.cost.cache_misses += not is_hit
        if self._is_timing:
            self.lap(READING)

    def run(self, steps: Sequence[Step], sample: Sample, rng: Rng) -> None:
        if not self._is_timing:
            run_steps(steps, sample, rng)
            return
        unpaid: dict[str, str] = {}
        for step in steps:
            run_steps((step,), sample, rng)
            if isinstance(step, FlipLazily) and isinstance(sample[step.field], Unmade):
                self.lap(step.origin.label)
                continue
            # Pixels that were put off are paid for by the step that first needs them.
            fused = [
                unpaid.pop(name)
                for name in list(unpaid)
                if name in step.touches or not isinstance(sample.get(name), _PUT_OFF)
            ]
            stage = _joined(*fused, step.origin.label)
            if isinstance(step, MoveLast):  # What could not wait, such as decoding a PNG.
                self.lap(stage)
                if isinstance(sample[step.field], Unmade):
                    unpaid[step.field] = stage
            elif isinstance(step, Postponing):
                unpaid |= dict.fromkeys(step.touches, stage)
            else:
                self.lap(stage)
        self._unpaid = unpaid

    def end_samples(self) -> None:
        self._mark, cost = time.perf_counter(), self.cost
        scale = (self._mark - self._started) / (sum(cost.stages.values()) or 1)
        cost.stages = {stage: seconds * scale for stage, seconds in cost.stages.items()}

    def pay(self, field: str) -> None:
        """For pixels that were put off until after the samples' own steps."""
        self.lap(self._unpaid.pop(field, PACKING))

    def stop(self) -> Cost:
        """Once the samples are packed."""
        self.lap(_joined(*self._unpaid.values(), PACKING))
        (cpu, sleeps), stages = _usage(), self.cost.stages
        if sleeps > self._sleeps:  # Otherwise it waited only for a core.
            idle = sum(stages.values()) - (cpu - self._cpu)
            self.cost.storage_wait = max(min(stages[READING], idle), 0)
        return self.cost

    def lap(self, stage: str) -> float:
        now = time.perf_counter()
        seconds, self._mark = now - self._mark, now
        self.cost.stages[stage] = self.cost.stages.get(stage, 0.0) + seconds
        return seconds
