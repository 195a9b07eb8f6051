"""A stretch of a video, which `decode_video` takes as if it were all of one."""

from dataclasses import dataclass

from feedline_service.core.extents import Stretch


@dataclass(frozen=True)
class Excerpt(Stretch):
    start: float
    end: float
    """Both are seconds from the video's first frame. `end` may be infinite."""
    table: bytes | memoryview = b""
    """The file's `FrameTable`, if indexing has learnt it."""
