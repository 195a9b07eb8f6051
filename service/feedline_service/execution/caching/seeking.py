"""Keeps JPEGs' seek points and videos' frame tables, by which later epochs read and decode less."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from feedline._version import VERSION
from feedline._wire.tensors import Array
from feedline_service.core.digests import digest
from feedline_service.core.extents import File
from feedline_service.core.limits import Limits
from feedline_service.execution.program import Program
from feedline_service.media.images.jpeg import CAN_DECODE_REGIONS, Jpeg
from feedline_service.media.images.lazy import Lazy
from feedline_service.media.video.ffmpeg import implementation
from feedline_service.media.video.learning import learn
from feedline_service.media.video.table import FrameTable
from feedline_service.storage.cache_folder import CacheFolder
from feedline_service.storage.findings import Findings
from feedline_service.transforms.image_steps import DecodeLazily
from feedline_service.transforms.kernels.flow import Choice
from feedline_service.transforms.steps import Step
from feedline_service.transforms.video_steps import DecodeVideo

FORMAT_VERSION = 1


@dataclass(frozen=True)
class DecodeSeeking(DecodeLazily):
    findings: Findings = dataclasses.field(repr=False)

    def _result(self, jpeg: Jpeg) -> Lazy | Array:
        jpeg.seek_points = self.findings.look_up
        return super()._result(jpeg)


@dataclass(frozen=True)
class _Tables:
    findings: Findings

    def kept_table(self, file: File, limits: Limits) -> FrameTable:
        """A file that is left unread is known by its stamp, which is taken before it is learnt."""
        key = file if isinstance(file, bytes) else file.identity()
        known, keep = self.findings.look_up(key) if key else (b"", None)
        if (table := FrameTable.from_bytes(known)) is None:
            table = learn(file, limits)
            if keep:
                keep(table.to_bytes())
        return table


def seeking(program: Program, folder: CacheFolder) -> Program:
    """Pipelines on the same data share what is found, whatever their ops."""
    reader, steps = program.read.reader, list(_all_within(program.steps))
    jpegs = CAN_DECODE_REGIONS * sum(type(step) is DecodeLazily for step in program.steps)
    videos = len({step.field for step in steps if isinstance(step, DecodeVideo)})
    if not (folder.budget and jpegs + videos):
        return program
    files, ffmpeg = len(reader) * (jpegs + videos), [implementation()] if videos else []
    key = f"v{FORMAT_VERSION}-{digest([VERSION, reader.index.summary.content, files, *ffmpeg])}"
    findings = Findings(folder, key, files)
    return replace(program, steps=[_keeping(s, findings) for s in program.steps], findings=findings)


def _all_within(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for branch in step.branches if isinstance(step, Choice) else ():
            yield from _all_within(branch)


def _keeping(step: Step, findings: Findings) -> Step:
    match step:
        case DecodeLazily() if CAN_DECODE_REGIONS:
            return step.recast(DecodeSeeking, findings=findings)
        case DecodeVideo():
            return replace(step, table_of=_Tables(findings).kept_table)
        case Choice(branches):
            kept = (tuple(_keeping(each, findings) for each in branch) for branch in branches)
            return replace(step, branches=tuple(kept))
    return step
