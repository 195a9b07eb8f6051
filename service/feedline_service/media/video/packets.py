"""Fetches a stream's packets by their numbers, reading little else of the file."""

import contextlib
from collections.abc import Iterator
from itertools import islice

from xxhash import xxh32_intdigest

from feedline._wire.tensors import Array
from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.limits import Limits
from feedline_service.media.video.ffmpeg import opened, packets_in
from feedline_service.media.video.table import FrameTable

_MOST_READ_BYTES = 8 << 20
_RUN_UP = 4  # Packets. A demuxer that is put down in mid-stream garbles the first ones.


def read_packets(
    file: File, table: FrameTable, numbers: Array, limits: Limits
) -> Iterator[memoryview]:
    """Each has the checksum that was learnt, whichever way found it. The numbers ascend."""
    marks, done = table.packets[["size", "checksum"]][numbers].tolist(), 0
    for way in (_in_place, _demuxed_nearby, _demuxed):
        for data in way(file, table, numbers[done:], limits):
            if (len(data), xxh32_intdigest(data)) == marks[done]:
                yield data
                if (done := done + 1) == len(marks):
                    return
    raise ChangedDataError("the video's packets are not those that it had")


def _in_place(
    file: File, table: FrameTable, numbers: Array, limits: Limits
) -> Iterator[memoryview]:
    if (lead := table.stream.lead) is None:
        return
    packets, block, block_start = table.packets[numbers], memoryview(b""), 0
    starts = (packets["position"] + lead).clip(0)
    end = int((starts + packets["size"]).max())
    for start, size in zip(starts.tolist(), packets["size"].tolist(), strict=True):
        if not block_start <= start <= block_start + len(block) - size:
            length = max(min(end - start, _MOST_READ_BYTES), size)
            block, block_start = memoryview(read_part(file, start, length)), start
        yield block[start - block_start : start - block_start + size]


def _demuxed_nearby(
    file: File, table: FrameTable, numbers: Array, limits: Limits
) -> Iterator[memoryview]:
    """For transport and program streams, which cut a packet into pieces."""
    positions = table.packets["position"][: max(int(numbers[0]) - _RUN_UP, 0) + 1]
    first = int(positions.argmax())
    with contextlib.suppress(BadSampleError), opened(file, limits) as stream:
        stream.container.seek(max(int(positions[first]), 0), unsupported_byte_offset=True)
        for packet in islice(packets_in(stream), int(numbers[-1]) - first + _RUN_UP):
            yield memoryview(packet)


def _demuxed(file: File, table: FrameTable, numbers: Array, limits: Limits) -> Iterator[memoryview]:
    with opened(file, limits) as stream:
        for packet in islice(packets_in(stream), int(numbers[0]), None):
            yield memoryview(packet)
