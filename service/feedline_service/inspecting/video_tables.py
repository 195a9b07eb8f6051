"""Where previews get a video's frame table, since learning one reads all of the file."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedline_service.core.extents import Extent, File
from feedline_service.core.limits import Limits
from feedline_service.execution.runner import Runner
from feedline_service.media.video.learning import learn
from feedline_service.media.video.table import FrameTable
from feedline_service.transforms.steps import Step
from feedline_service.transforms.video_steps import DecodeVideo

_MOST_HELD_BYTES = 4 << 20


@contextlib.contextmanager
def kept_tables(runner: Runner) -> Iterator[None]:
    """What training keeps can be looked up, and added to, only as it is within a task."""
    runner.reader.site.roots.renew_stamps()
    findings = runner.program.findings
    with findings.in_task() if findings else contextlib.nullcontext():
        yield


class Tables:
    """Those that the program's steps keep for training, and the last one, for a trace's stages."""

    def __init__(self, limits: Limits, steps: Sequence[Step] = ()) -> None:
        self.limits = limits
        self._kept = next((s.table_of for s in steps if isinstance(s, DecodeVideo)), learn)
        self._last: tuple[File, FrameTable] | None = None

    def table_of(self, file: File, limits: Limits) -> FrameTable:
        if (last := self._last) and last[0] is file:
            return last[1]
        table = self._kept(file, limits)
        is_light = isinstance(file, Extent) or len(file) <= _MOST_HELD_BYTES
        self._last = (file, table) if is_light else None
        return table

    def lent_to(self, step: Step) -> Step:
        return replace(step, table_of=self.table_of) if isinstance(step, DecodeVideo) else step
