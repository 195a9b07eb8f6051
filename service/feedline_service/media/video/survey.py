"""One pass over a stream's packets, which notes what each is and where it lies."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from feedline._wire.tensors import Array
from feedline_service.core.extents import File, read_part
from feedline_service.core.limits import Limits
from feedline_service.media.video.ffmpeg import packets_in
from feedline_service.media.video.lengths import check_length
from feedline_service.media.video.units import Contents, Units

_CHANGES = ("new_extradata", "palette", "param_change")
_MOST_LEAD = 64
NO_TIME = np.iinfo(np.int64).min
_NOTED = (
    "position",
    "size",
    "checksum",
    "time",
    "decoding_time",
    "is_key",
    "is_hidden",
    "duration",
)
_SEEN = np.dtype([(name, np.int64) for name in (*_NOTED, *Contents._fields)])


class Survey:
    """Notes each packet on its way to the decoder."""

    def __init__(self, file: File, stream: Any, limits: Limits) -> None:
        self.count, self.preamble = 0, b""
        self.lead: int | None = None
        self.has_changes = False
        """Whether the container tells the decoder more than the packets' bytes do."""
        self.has_doubts = False
        """Whether there is a break in the stream, past which only a decoder can tell what comes."""
        self.may_hide_reordering = stream.codec_context.reorder_depth > 0
        """Until a packet's time is before that of an earlier one."""
        self._rows = array("q")
        self.packets = self._noted(file, stream, limits)

    def _noted(self, file: File, stream: Any, limits: Limits) -> Iterator[Any]:
        units = Units(stream.codec_context.name, stream.codec_context.extradata or b"")
        has_key, latest = False, NO_TIME
        for packet in packets_in(stream):
            self.count += 1
            if self.count > limits.max_video_frames:
                check_length(self.count, 0, limits)
            data, position = memoryview(packet), -1 if packet.pos is None else packet.pos
            if packet.is_keyframe and not has_key:
                has_key, self.preamble = True, units.preamble_of(data)
                nearby = read_part(file, max(position, 0), _MOST_LEAD + len(data))
                self.lead = lead if (lead := nearby.find(data)) >= 0 else None
            self.has_changes |= any(map(packet.has_sidedata, _CHANGES))
            times = [NO_TIME if time is None else time for time in (packet.pts, packet.dts)]
            self.may_hide_reordering &= times[0] >= latest
            latest, contents = times[0], units.contents_of(data)
            self.has_doubts |= packet.is_corrupt or units.continuity.is_broken
            flags = packet.is_keyframe, packet.is_discard, packet.duration or 0
            place = position, len(data), xxh32_intdigest(data)
            self._rows.extend((*place, *times, *flags, *contents))
            yield packet

    def seen(self) -> Array:
        """Of all the packets, whether or not they were decoded."""
        for _ in self.packets:
            pass
        return np.frombuffer(self._rows, _SEEN)
