"""Streams seen from a bare socket, and pipelines that fill one quickly."""

import http.client

from feedline import ops
from feedline._wire.frames import FrameReader
from support.data import write_numbered

MEGABYTES = 3 << 20


def bulky(folder, count=100):
    """Each sample is MEGABYTES, and costs next to nothing to make."""
    return write_numbered(folder, count).map(ops.Resize([1024, 1024], "nearest"))


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def frames_in(response):
    """Raises if the stream stops within a frame."""
    reader, within = FrameReader(), False
    while count := response.readinto(reader.space()):
        within = not (frame := reader.advance(count))
        if frame:
            yield frame
    assert not within
