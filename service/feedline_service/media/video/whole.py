"""Decoding a stream from its start, which defines its frames. All else must agree with this."""

from collections.abc import Iterable, Iterator
from typing import Any

from feedline_service.core.failures import BadSampleError
from feedline_service.media.video.ffmpeg import pyav


def pictures_from(decoder: Any, packets: Iterable[Any]) -> Iterator[Any]:
    """A picture's `pts` is the number of its packet."""
    has_begun = False
    for number, packet in enumerate(packets):
        packet.pts, packet.dts = number, None
        has_begun |= packet.is_keyframe
        try:
            pictures = decoder.decode(packet)
        except pyav().FFmpegError:
            if has_begun:  # A recording may begin between two key frames.
                raise
            continue
        has_begun |= bool(pictures)
        yield from map(_sound, pictures)
    yield from map(_sound, decoder.decode(None))


def _sound(picture: Any) -> Any:
    if picture.is_corrupt:
        raise BadSampleError("the video is damaged: a frame cannot be decoded in full")
    return picture
