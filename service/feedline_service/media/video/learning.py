"""Makes a video's frame table: from its packets if they can be trusted, or else by decoding it."""

from array import array
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from feedline._wire.tensors import Array
from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.video.ffmpeg import opened, packets_in
from feedline_service.media.video.lengths import check_length, check_whole
from feedline_service.media.video.pictures import checksum_of, is_key, orientation_of
from feedline_service.media.video.table import FRAME, PACKET, FrameTable, Stream
from feedline_service.media.video.units import Contents, Units
from feedline_service.media.video.whole import pictures_from

# In these, each packet is one picture and carries that picture's time.
_REGULAR_CODECS = {"av1", "h264", "hevc", "vp9"}
_REGULAR_FORMATS = {"flv", "ivf", "matroska", "mov", "mpegts"}
_SETTINGS = (
    *("codec_tag", "width", "height", "bits_per_coded_sample", "pix_fmt"),
    *("colorspace", "color_range", "reorder_depth"),
)
_CHANGES = ("new_extradata", "palette", "param_change")
_MOST_REORDERING = 32
_MOST_LEAD = 64
_NO_TIME = np.iinfo(np.int64).min
_COARSEST_ROUNDING = 0.001  # A longer tick is the frame rate itself, and rounds nothing.
_USUAL_RATE = 25
_NOTED = ("position", "size", "checksum", "time", "is_key", "is_hidden", "duration")
_SEEN = np.dtype([(name, np.int64) for name in (*_NOTED, *Contents._fields)])


def learn(file: File, limits: Limits) -> FrameTable:
    table = _learn(file, limits, decodes_all=False) or _learn(file, limits, decodes_all=True)
    assert table is not None
    check_length(len(table.frames), table.duration, limits)
    return table


def _learn(file: File, limits: Limits, *, decodes_all: bool) -> FrameTable | None:
    """None if the packets turn out not to tell the frames."""
    with opened(file, limits) as stream:
        decoder, tick = stream.codec_context, stream.time_base
        limits.check_pixels(decoder.height, decoder.width)
        check_length(stream.frames, float((stream.duration or 0) * tick), limits)
        settings = {name: value for name in _SETTINGS if (value := _setting(decoder, name))}
        settings["colorspace"] = decoder.colorspace  # Whose 0 is RGB, and no default.
        extradata, survey = decoder.extradata or b"", _Survey(file, stream, limits)
        pictures = pictures_from(decoder, survey.packets)
        if (first := next(pictures, None)) is None:
            check_whole(file, stream, survey.count)
            raise BadSampleError("the video has no frames")
        limits.check_pixels(first.height, first.width)

        decodes_all = decodes_all or not _is_regular(stream, first)
        numbering = _by_decoding if decodes_all else _by_times
        found = numbering(survey, first, pictures)
        check_whole(file, stream, survey.count)
        if found is None:
            return None
        (frames, starts), seen = found, survey.seen()
        rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
        facts = Stream(
            decoder.name,
            settings,
            extradata.hex(),
            survey.preamble.hex(),
            first.height,
            first.width,
            list(orientation_of(first)),
            slack=0.9 * float(tick) if tick <= _COARSEST_ROUNDING else 1e-9,
            lead=survey.lead,
            can_seek=starts is not None,
            has_checksums=decodes_all,
        )
    frames["time"], duration = _times(seen, frames["packet"], tick, Fraction(rate))
    return FrameTable(facts, _packets(seen, starts), frames, duration)


def _setting(decoder: Any, name: str) -> Any:
    try:
        return getattr(decoder, name)
    except UnicodeError:  # A tag need not be text.
        return None


def _is_regular(stream: Any, first: Any) -> bool:
    """An interlaced picture may come as two packets."""
    return (
        stream.codec_context.codec.canonical_name in _REGULAR_CODECS
        and stream.container.format.name.partition(",")[0] in _REGULAR_FORMATS
        and not first.interlaced_frame
        and first.pts is not None
    )


class _Survey:
    """Notes each packet on its way to the decoder."""

    def __init__(self, file: File, stream: Any, limits: Limits) -> None:
        self.count, self.preamble = 0, b""
        self.lead: int | None = None
        self.has_changes = False
        """Whether the container tells the decoder more than the packets' bytes do."""
        self.may_hide_reordering = stream.codec_context.reorder_depth > 0
        """Until a packet's time is before that of an earlier one."""
        self._rows = array("q")
        self.packets = self._noted(file, stream, limits)

    def _noted(self, file: File, stream: Any, limits: Limits) -> Iterator[Any]:
        units = Units(stream.codec_context.name, stream.codec_context.extradata or b"")
        has_key, latest = False, _NO_TIME
        for packet in packets_in(stream):
            if packet.is_corrupt:
                raise BadSampleError(f"the video is cut short or damaged at frame {self.count:,}")
            self.count += 1
            if self.count > limits.max_video_frames:
                check_length(self.count, 0, limits)
            data, position = memoryview(packet), -1 if packet.pos is None else packet.pos
            if packet.is_keyframe and not has_key:
                has_key, self.preamble = True, units.preamble_of(data)
                nearby = read_part(file, max(position, 0), _MOST_LEAD + len(data))
                self.lead = lead if (lead := nearby.find(data)) >= 0 else None
            self.has_changes |= any(map(packet.has_sidedata, _CHANGES))
            time = next((t for t in (packet.pts, packet.dts) if t is not None), _NO_TIME)
            self.may_hide_reordering &= time >= latest
            latest = time
            flags = packet.is_keyframe, packet.is_discard, packet.duration or 0
            place = position, len(data), xxh32_intdigest(data)
            self._rows.extend((*place, time, *flags, *units.contents_of(data)))
            yield packet

    def seen(self) -> Array:
        """Of all the packets, whether or not they were decoded."""
        for _ in self.packets:
            pass
        return np.frombuffer(self._rows, _SEEN)


_Numbering = tuple[Array, Array | None]
"""The frames, and each packet's start unless decoding must begin at the stream's."""


def _by_times(survey: _Survey, first: Any, later: Iterator[Any]) -> _Numbering | None:
    head = [first.pts]
    # A muxer may have made the times up, in the order of decoding. Then the pictures show it.
    while survey.may_hide_reordering and len(head) < 2 * _MOST_REORDERING:
        if (picture := next(later, None)) is None:
            break
        head.append(picture.pts)
    seen = survey.seen()
    times, keys = seen["time"], np.flatnonzero(seen["is_key"])
    if survey.has_changes or not (len(keys) and seen["is_regular"].all() and _is_orderly(seen)):
        return None
    shown = np.flatnonzero((times >= times[first.pts]) & (seen["is_hidden"] == 0))
    shown = shown[np.argsort(times[shown])]
    if shown[: len(head)].tolist() != head or times[first.pts] < times[keys[0]]:
        return None
    # Parameter sets that change on the way are known only from a key frame that repeats them.
    changing = np.bitwise_or.reduce(seen["parameter_sets"][keys[0] + 1 :])
    keys = keys[(seen["parameter_sets"][keys] & changing == changing) | (keys == keys[0])]
    frames = np.zeros(len(shown), FRAME)
    frames["packet"] = shown
    return frames, _starts(times, keys)


def _by_decoding(survey: _Survey, first: Any, later: Iterator[Any]) -> _Numbering:
    rows = array("q", _row_of(first))
    for picture in later:
        rows.extend(_row_of(picture))
    packets, checksums, are_keys = np.frombuffer(rows, np.int64).reshape(-1, 3).T
    frames = np.zeros(len(packets), FRAME)
    frames["packet"], frames["checksum"] = packets.clip(0), checksums
    if survey.has_changes or packets.min() < 0 or len(np.unique(packets)) < len(packets):
        return frames, None
    places = np.zeros(survey.count, np.int64)
    places[packets] = np.arange(len(packets))
    return frames, _starts(places, packets[are_keys > 0])


def _row_of(picture: Any) -> tuple[int, int, int]:
    return -1 if picture.pts is None else picture.pts, checksum_of(picture), is_key(picture)


def _starts(places: Array, keys: Array) -> Array:
    """The last key that is shown no later. In an open group, that is not the last one decoded."""
    return np.append(0, keys)[np.searchsorted(places[keys], places, side="right")]


def _is_orderly(seen: Array) -> bool:
    """Whether each packet has a time of its own, on a clock that never starts again."""
    times, order = seen["time"], np.argsort(seen["time"], kind="stable")
    is_latest = times == np.maximum.accumulate(times)
    return bool(
        times.min() > _NO_TIME
        and np.diff(times[order]).all()
        and is_latest[seen["is_key"] > 0].all()
        and np.abs(order - np.arange(len(order))).max() <= _MOST_REORDERING
    )


def _times(seen: Array, packets: Array, tick: Fraction, rate: Fraction) -> tuple[Array, float]:
    """Packed B-frames get each other's times, so those are sorted. Any worse go by the rate."""
    shown = seen[np.sort(packets)]
    if not _is_orderly(shown):
        return np.arange(len(shown)) / float(rate), float(len(shown) / rate)
    ticks = np.sort(shown["time"]) - shown["time"].min()
    last = int(shown["duration"][shown["time"].argmax()]) * tick
    end = int(ticks[-1]) * tick + (last if last > 0 else 1 / rate)
    return ticks * float(tick.numerator) / tick.denominator, float(end)


def _packets(seen: Array, starts: Array | None) -> Array:
    packets = np.zeros(len(seen), PACKET)
    for name in ("position", "size", "checksum"):
        packets[name] = seen[name]
    packets["start"] = 0 if starts is None else starts
    is_needed = seen["is_referred_to"] | seen["parameter_sets"] | 1 - seen["is_regular"]
    packets["spare"] = (is_needed == 0) & (seen["layer"] == seen["layer"].max())
    return packets
