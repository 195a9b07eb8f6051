"""The step that turns a video into a clip, and its lazy form."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline import ops
from feedline._wire.tensors import Array
from feedline_service.core.extents import File
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.media.images.frames import Frames
from feedline_service.media.images.lazy import undecoded
from feedline_service.media.video.decoding import decode_frames
from feedline_service.media.video.excerpt import Excerpt
from feedline_service.media.video.learning import learn
from feedline_service.media.video.lengths import check_length
from feedline_service.media.video.pictures import upright_size
from feedline_service.media.video.sampling import Span, choose_frames, draws, frames_in_clip
from feedline_service.media.video.table import FrameTable
from feedline_service.transforms.steps import DecodeFile, Postponing


@dataclass(frozen=True)
class DecodeVideo(DecodeFile):
    op: ops.DecodeVideo = dataclasses.field(repr=False)
    limits: Limits = dataclasses.field(repr=False)
    table_of: Callable[[File, Limits], FrameTable] = learn

    @property
    def touches(self) -> set[str]:
        return {self.field, *filter(None, (self.op.indices_field, self.op.times_field))}

    @property
    def needs(self) -> set[str]:
        return {self.field}

    @property
    def is_random(self) -> bool:
        return draws(self.op)

    def run(self, sample: Sample, rng: Rng) -> None:
        op, limits, video = self.op, self.limits, sample[self.field]
        if not isinstance(video, Excerpt):
            video = Excerpt(
                video.tobytes() if isinstance(video, np.ndarray) else video, 0, math.inf
            )
        table = FrameTable.from_bytes(video.table) or self.table_of(video.file, limits)
        span, size = Span.of(table, video.start, video.end), upright_size(table.stream)
        # A table may have been learnt under other limits.
        limits.check_pixels(*size)
        check_length(len(table.frames), table.duration, limits)
        limits.check_clip((op.clips or 1, frames_in_clip(op, span), *size, 3))

        numbers = choose_frames(op, span, rng)
        distinct, order = np.unique(numbers, return_inverse=True)
        pictures = decode_frames(video.file, table, distinct, limits)
        clip = Frames([undecoded(picture) for picture in pictures], order.reshape(numbers.shape))
        sample[self.field] = self._result(clip)
        for name, values in ((op.indices_field, numbers), (op.times_field, table.times[numbers])):
            if name:
                sample[name] = values

    def _result(self, clip: Frames) -> Frames | Array:
        return clip.compute()


class DecodeVideoLazily(DecodeVideo, Postponing):
    def _result(self, clip: Frames) -> Frames | Array:
        return clip
