"""Decodes chosen frames, and as few others as will give the pictures that the whole stream does.

The way depends only on the table and the numbers, so damage meets a clip in every run or in none.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.extents import File
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.video.ffmpeg import decoder_options, opened, packets_in, pyav
from feedline_service.media.video.packets import read_packets
from feedline_service.media.video.pictures import Picture, checksum_of, is_key
from feedline_service.media.video.table import FrameTable, Stream
from feedline_service.media.video.whole import pictures_from

_Found = dict[int, Any]
"""FFmpeg's pictures, by their frames' numbers."""


def decode_frames(file: File, table: FrameTable, wanted: Array, limits: Limits) -> list[Picture]:
    """`wanted` are their numbers, which ascend."""
    found = _Found()
    for run in _runs(table, wanted):
        if (pictures := _by_seeking(file, table, run, limits)) is None:
            found = _by_counting(file, table, wanted, limits)
            break
        found |= pictures
    return [Picture(found[number], table.stream) for number in wanted.tolist()]


def _runs(table: FrameTable, wanted: Array) -> list[Array]:
    """A new one begins wherever a key frame is nearer than the frames before."""
    packets = table.frames["packet"][wanted].astype(np.int64)
    starts, reached = table.packets["start"][packets], np.maximum.accumulate(packets)
    return np.split(wanted, np.flatnonzero(starts[1:] > reached[:-1] + 1) + 1)


def _by_seeking(file: File, table: FrameTable, run: Array, limits: Limits) -> _Found | None:
    if not table.stream.can_seek:
        return None
    packets, starts = table.frames["packet"][run], table.packets["start"]
    start, stop = max(int(starts[packets].min()), 0), int(packets.max()) + 1
    is_needed = ~table.packets["spare"][start:stop]
    is_needed[packets - start] = is_needed[0] = True
    # If the short way fails, neither that key frame nor the skipping may be to blame next time.
    earlier = int(starts[:start].max(initial=0))
    for numbers in (np.flatnonzero(is_needed) + start, np.arange(earlier, stop)):
        try:
            found, damage = _decoded(file, table, numbers, run, limits), None
        except BadSampleError as error:
            found, damage = {}, error
        if len(found) == len(run):
            return found
    if damage and not table.stream.has_checksums:  # Or else it is known to decode from its start.
        raise damage
    return None


def _decoded(file: File, table: FrameTable, numbers: Array, run: Array, limits: Limits) -> _Found:
    """Those frames of the run that these packets are sure to give as they should be."""
    wanted = dict(zip(table.frames["packet"][run].tolist(), run.tolist(), strict=True))
    found, has_key = _Found(), not numbers[0]
    for picture in _pictures(file, table, numbers, limits):
        has_key |= picture.pts == numbers[0] and is_key(picture)
        if (number := wanted.get(picture.pts)) is not None and _is_frame(table, number, picture):
            found[number] = picture
    # A container may call any packet a key, as it does those that only begin a gradual refresh.
    return found if has_key or table.stream.has_checksums else {}


def _pictures(file: File, table: FrameTable, numbers: Array, limits: Limits) -> Iterator[Any]:
    av, decoder = pyav(), _new_decoder(table.stream, limits)
    preamble = bytes.fromhex(table.stream.preamble)
    # They refer to pictures before the key frame, so they may fail. None that is wanted needs them.
    leading = set(numbers[table.packets["start"][numbers] < numbers[0]].tolist())
    datas = read_packets(file, table, numbers, limits)
    for number in [*numbers.tolist(), None]:
        packet = None
        if number is not None:
            data, preamble = preamble + next(datas), b""
            packet = av.Packet(len(data))  # Made so, it has the padding that decoders read into.
            packet.update(data)
            packet.pts = number
        try:
            pictures = decoder.decode(packet)
        except av.FFmpegError as error:
            if number in leading:
                continue
            raise _damage_near(table, number, error.strerror) from None
        for picture in pictures:
            if picture.is_corrupt and picture.pts not in leading:
                raise _damage_near(table, picture.pts, "it cannot be decoded in full")
            yield picture


def _new_decoder(stream: Stream, limits: Limits) -> Any:
    """One that had decoded before could hide damage with what it saw then."""
    decoder = pyav().CodecContext.create(stream.codec, "r")
    for name, value in stream.settings.items():
        setattr(decoder, name, value)
    decoder.extradata = bytes.fromhex(stream.extradata) or None
    decoder.thread_count, decoder.options = 1, decoder_options(stream.codec, limits)
    return decoder


def _damage_near(table: FrameTable, packet: int | None, reason: str) -> BadSampleError:
    if packet is None:
        return BadSampleError(f"the video is damaged: {reason}")
    frame = np.abs(table.frames["packet"].astype(np.int64) - packet).argmin()
    return BadSampleError(f"the video is damaged at frame {frame:,}: {reason}")


def _by_counting(file: File, table: FrameTable, wanted: Array, limits: Limits) -> _Found:
    found, numbers = _Found(), set(wanted.tolist())
    with opened(file, limits) as stream:
        pictures = pictures_from(stream.codec_context, packets_in(stream))
        for number, picture in zip(range(wanted[-1] + 1), pictures, strict=False):
            if number in numbers and _is_frame(table, number, picture):
                found[number] = picture
    if lost := numbers - found.keys():
        raise BadSampleError(f"the video is damaged: decoding does not give frame {min(lost):,}")
    return found


def _is_frame(table: FrameTable, number: int, picture: Any) -> bool:
    _, packet, checksum = table.frames[number].item()
    return bool(
        checksum == checksum_of(picture) if table.stream.has_checksums else packet == picture.pts
    )
