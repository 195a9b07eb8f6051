"""Decoding a stream from its start, which defines its frames. All else must agree with this."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from feedline_service.core.failures import BadSampleError
from feedline_service.media.video.ffmpeg import pyav


def pictures_from(decoder: Any, packets: Iterable[Any]) -> Iterator[Any]:
    """A picture's `pts` is the number of its packet."""
    first_key, has_pictures = math.inf, False
    for number, packet in enumerate(packets):
        time, packet.pts, packet.dts = packet.pts or 0, number, None
        if packet.is_keyframe and math.isinf(first_key):
            first_key = time
        try:
            pictures = decoder.decode(packet)
        except pyav().FFmpegError:
            # A stream that was cut from a longer one may begin with pictures that refer to that.
            if has_pictures or time >= first_key:
                raise
            continue
        has_pictures |= bool(pictures)
        yield from map(_sound, pictures)
    yield from map(_sound, decoder.decode(None))


def _sound(picture: Any) -> Any:
    if picture.is_corrupt:
        raise BadSampleError("the video is damaged: a frame cannot be decoded in full")
    return picture
