"""Makes a video's frame table: from its packets if they can be trusted, or else by decoding it."""

from array import array
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.extents import File
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.video.ffmpeg import opened, packets_in
from feedline_service.media.video.lengths import check_header, check_length, check_whole
from feedline_service.media.video.pictures import checksum_of, is_key, orientation_of
from feedline_service.media.video.survey import Survey
from feedline_service.media.video.table import FRAME, PACKET, FrameTable, Stream
from feedline_service.media.video.times import MOST_REORDERING, is_orderly, times_of
from feedline_service.media.video.whole import pictures_from

# In these, each packet is one picture and carries that picture's time.
_REGULAR_CODECS = {"av1", "h264", "hevc", "vp9"}
_REGULAR_FORMATS = {"flv", "ivf", "matroska", "mov", "mpegts"}
_SETTINGS = (
    *("codec_tag", "width", "height", "bits_per_coded_sample", "pix_fmt"),
    *("colorspace", "color_range", "reorder_depth"),
)
_COARSEST_ROUNDING = 0.001  # A longer tick is the frame rate itself, and rounds nothing.
_USUAL_RATE = 25


def learn(file: File, limits: Limits) -> FrameTable:
    table = _learn(file, limits, decodes_all=False) or _learn(file, limits, decodes_all=True)
    assert table is not None
    return table


def size_of(file: File, limits: Limits) -> tuple[int, int]:
    """The upright height and width, for which only the first frame is read."""
    with opened(file, limits) as stream:
        for first in pictures_from(stream.codec_context, packets_in(stream)):
            is_turned = orientation_of(first).transpose
            return (first.width, first.height) if is_turned else (first.height, first.width)
    raise BadSampleError("the video has no frames")


def _learn(file: File, limits: Limits, *, decodes_all: bool) -> FrameTable | None:
    """None if the packets do not tell the frames. The limits have then been checked by them."""
    with opened(file, limits) as stream:
        decoder, tick = stream.codec_context, stream.time_base
        rate = Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
        check_header(file, stream, limits)
        settings = {name: value for name in _SETTINGS if (value := _setting(decoder, name))}
        settings["colorspace"] = decoder.colorspace  # Whose 0 is RGB, and no default.
        extradata, survey = decoder.extradata or b"", Survey(file, stream, limits)
        pictures = pictures_from(decoder, survey.packets)
        if (first := next(pictures, None)) is None:
            check_whole(stream, survey.count)
            raise BadSampleError("the video has no frames")
        limits.check_pixels(first.height, first.width)

        if decodes_all:
            found: _Numbering | None = _by_decoding(survey, first, pictures)
        else:
            found = _by_times(survey, first, pictures) if _is_regular(stream, first) else None
        seen = survey.seen()
        check_whole(stream, len(seen))
        shown = found[0]["packet"] if found else np.flatnonzero(seen["is_hidden"] == 0)
        times, duration = times_of(seen, shown, tick, rate)
        check_length(len(times), duration, limits)
        if found is None:
            return None
        frames, starts = found
        frames["time"] = times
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


_Numbering = tuple[Array, Array | None]
"""The frames, and each packet's start unless decoding must begin at the stream's."""


def _by_times(survey: Survey, first: Any, later: Iterator[Any]) -> _Numbering | None:
    head = [first.pts]
    # A muxer may have made the times up, in the order of decoding. Then the pictures show it.
    while survey.may_hide_reordering and len(head) < 2 * MOST_REORDERING:
        if (picture := next(later, None)) is None:
            break
        head.append(picture.pts)
    seen = survey.seen()
    times, keys = seen["time"], np.flatnonzero(seen["is_key"])
    is_plain = len(keys) and seen["is_regular"].all() and is_orderly(seen)
    if survey.has_changes or survey.has_doubts or not is_plain:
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


def _by_decoding(survey: Survey, first: Any, later: Iterator[Any]) -> _Numbering:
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
    return np.append(-1, keys)[np.searchsorted(places[keys], places, side="right")]


def _packets(seen: Array, starts: Array | None) -> Array:
    packets = np.zeros(len(seen), PACKET)
    for name in ("position", "size", "checksum"):
        packets[name] = seen[name]
    packets["start"] = 0 if starts is None else starts
    is_needed = seen["is_referred_to"] | seen["parameter_sets"] | 1 - seen["is_regular"]
    packets["spare"] = (is_needed == 0) & (seen["layer"] == seen["layer"].max())
    return packets
