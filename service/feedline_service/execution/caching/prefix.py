"""Which of a plan's steps are cached, and what names their result."""

from collections.abc import Sequence
from typing import Any

from feedline._version import VERSION
from feedline_service.core.digests import digest
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Fields
from feedline_service.sources.reader import Reader, reader_revisions
from feedline_service.transforms.chain import SHARED_REVISION
from feedline_service.transforms.planner import reduces, scale_setter
from feedline_service.transforms.steps import DecodeFile, Step

FORMAT_VERSION = 3
"""It also goes up once a sample that was cached as good is found to be bad."""


def cached_steps(steps: Sequence[Step]) -> Sequence[Step]:
    """Those of the ops before the first random one."""
    count = next((place for place, step in enumerate(steps) if step.is_random), len(steps))
    while 0 < count < len(steps) and steps[count - 1].origin is steps[count].origin:
        count -= 1
    # A reduced image has no pixels until a resize sets its scale, which may be drawn later.
    for place in reversed(range(count)):
        if reduces(steps[place]) and (scale_setter(steps, place) or 0) >= count:
            count = place
    return steps[:count]


def sentence_about(steps: Sequence[Step]) -> str:
    if not steps:
        return "Samples are cached as the source gives them."
    return f"Samples are cached as they are after {steps[-1].origin.label}."


def cache_key(reader: Reader[Any], steps: Sequence[Step]) -> str:
    site, summary = reader.site, reader.index.summary
    parts = [
        [VERSION, SHARED_REVISION, *reader_revisions(reader.source)],
        [reader.source._document(), reader.source._code_version(), len(reader)],
        [summary.content, summary.private, _described(summary.fields)],
        # A hit must never give what reading the sample would have refused.
        [site.roots.folders, site.limits.max_pixels, site.limits.max_record_bytes],
        [_identity(step) for step in steps],
        *_limits_on_media(site.limits, steps),
        *site.edition.behind(reader.source, [step.origin.op for step in steps]).marks,
    ]
    return f"v{FORMAT_VERSION}-{digest(parts)}"


def _limits_on_media(limits: Limits, steps: Sequence[Step]) -> list[float]:
    lengths = [limits.max_video_frames, limits.max_video_seconds, limits.max_audio_seconds]
    return [*lengths, limits.max_sample_bytes] * any(isinstance(s, DecodeFile) for s in steps)


def _identity(step: Step) -> object:
    op = step.origin.op
    does = type(step).run.__qualname__  # Which a lazy step shares with its plain form.
    return [_described(step.before), does, op and op._document(), step.origin.inputs]


def _described(fields: Fields) -> object:
    return {name: field.to_json() for name, field in fields.items()}
