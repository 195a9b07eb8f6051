"""A look into a video that is not yet decoded: its facts, and a few of its frames."""

from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import FeedlineError, SpecError
from feedline._wire.tensors import Array
from feedline_service.core.extents import File
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.fields.field import OPEN
from feedline_service.inspecting.pictures import thinned, thumbnails
from feedline_service.inspecting.stages import Meaning
from feedline_service.inspecting.strips import SHRINKING, Strip, evenly, joined
from feedline_service.inspecting.video_tables import Tables
from feedline_service.inspecting.wording import counted, rounded
from feedline_service.media.images.lazy import undecoded
from feedline_service.media.video.decoding import decode_frames
from feedline_service.media.video.excerpt import Excerpt
from feedline_service.media.video.pictures import upright_size
from feedline_service.media.video.sampling import Span
from feedline_service.media.video.table import FrameTable

_FRAMES = 8
_KEYS_TO_A_FRAME = 2  # With so many, key frames alone are spaced evenly enough.


@dataclass(frozen=True)
class Glimpse:
    facts: str
    strip: Strip | None = None
    problem: str | None = None


def glimpse(video: File | Excerpt, tables: Tables, side: int) -> Glimpse:
    part = video if isinstance(video, Excerpt) else Excerpt(video, 0, np.inf)
    facts = f"{len(part.file):,} bytes"
    try:
        table = FrameTable.from_bytes(part.table) or tables.table_of(part.file, tables.limits)
        height, width = upright_size(table.stream)
        facts = f"{_length(len(table.frames), table.duration)}, {width}x{height}, {facts}"
        span = Span.of(table, part.start, part.end)
        if part is video:
            facts = f"{rounded(part.start)} to {rounded(span.end)} s of {facts}"
        return Glimpse(facts, _strip(part.file, span, tables, side))
    except SpecError:  # There is no PyAV, which only a pipeline that decodes must have.
        return Glimpse(facts)
    except (BadSampleError, ChangedDataError, FeedlineError, OSError) as error:
        return Glimpse(facts, problem=str(error))


def _length(frames: int, duration: float) -> str:
    return f"{counted(frames, 'frame')}, {rounded(duration)} s"


def _strip(file: File, span: Span, tables: Tables, side: int) -> Strip:
    numbers, size, side = _picked(span), upright_size(span.table.stream), side // SHRINKING
    tables.limits.check_pixels(*size)
    pictures = decode_frames(file, span.table, numbers, tables.limits)
    pixels = np.stack([thinned(undecoded(each).compute(), side).copy() for each in pictures])
    frames = thumbnails(pixels, size, OPEN, Meaning(), side)
    picture, clip = joined(frames, 1, (1, len(span.numbers)), span.end - float(span.times[0]))
    return picture, replace(clip, is_undecoded=True)


def _picked(span: Span) -> Array:
    """Key frames where there are plenty, since each of those is read and decoded alone."""
    keys = span.table.keys_in(span.numbers)
    if len(keys) >= _KEYS_TO_A_FRAME * _FRAMES:
        return keys[evenly(len(keys), _FRAMES)]
    return evenly(len(span.numbers), _FRAMES) + span.numbers.start
