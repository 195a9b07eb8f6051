"""Whether a video is all there, and within the limits."""

from typing import Any

from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits, flag_of

_HEAD_BYTES = 256
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_UNKNOWN_RIFF_SIZE = (1 << 32) - 1


def check_length(frames: int, seconds: float, limits: Limits) -> None:
    for noun, length in (("frames", frames), ("seconds", seconds)):
        if length > (limit := getattr(limits, name := f"max_video_{noun}")):
            raise BadSampleError(
                f"a video of {length:,.0f} {noun} or more is above the limit of {limit:,.0f} "
                f"({flag_of(name)})"
            )


def check_header(file: File, stream: Any, limits: Limits) -> None:
    if (declared := declared_bytes(read_part(file, 0, _HEAD_BYTES))) > len(file):
        raise BadSampleError(f"the video is cut short, at {len(file):,} of {declared:,} bytes")
    limits.check_pixels(stream.codec_context.height, stream.codec_context.width)
    if _lists_its_frames(stream):  # Other headers may hold any number in place of a length.
        check_length(stream.frames, float((stream.duration or 0) * stream.time_base), limits)


def check_whole(stream: Any, packets: int) -> None:
    """FFmpeg stops in silence where a file does. `packets` is how many it has given."""
    if _lists_its_frames(stream) and packets < len(entries := stream.index_entries):
        listed = sum(entry.size > 0 for entry in entries)
        if packets < listed:
            raise BadSampleError(f"the video is cut short, at {packets:,} of {listed:,} frames")


def _lists_its_frames(stream: Any) -> bool:
    return "mp4" in stream.container.format.name


def declared_bytes(head: bytes) -> int:
    """0 where the file does not say, as one that was written to a pipe cannot."""
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == _UNKNOWN_RIFF_SIZE else size
    if head.startswith(_MATROSKA) and (rest := head.partition(_SEGMENT)[2]):
        width = 9 - rest[0].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(rest[:width]) & unknown
        return 0 if size == unknown else len(head) - len(rest) + width + size
    return 0
