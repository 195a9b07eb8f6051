"""The one door to FFmpeg, which gets the bytes that it is handed and can open nothing else."""

import contextlib
import platform
from collections.abc import Iterator
from functools import cache
from typing import Any

from feedline_service.core.extents import File, FileReader
from feedline_service.core.extras import from_extra
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits

# The list is closed, since playlists and scripts are formats too, and name other files.
_FORMATS = {
    "video": "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg",
    "audio": "aac,asf,avi,flv,matroska,mov,mpeg,mpegts,ogg",
}
_MOST_INT = (1 << 31) - 1


@cache
def pyav() -> Any:
    return from_extra("video", "av")


@cache
def implementation() -> str:
    """For the fingerprint. Colours and older codecs round alike only within one architecture."""
    return f"ffmpeg {pyav().ffmpeg_version_info} on {platform.machine()}"


def decoder_options(codec: str, limits: Limits) -> dict[str, str]:
    # Decoders count the padding of their buffers, so this only backs up the exact check.
    options = {"max_pixels": str(min(2 * limits.max_pixels + (1 << 16), _MOST_INT))}
    # The others mark a damaged picture. This one would pass it on in silence.
    return options | {"err_detect": "explode"} if codec == "hevc" else options


@contextlib.contextmanager
def opened(file: File, limits: Limits, medium: str = "video") -> Iterator[Any]:
    """Gives the best video or audio stream. Whatever FFmpeg objects to makes a bad sample."""
    av, reader = pyav(), FileReader(file)
    try:
        with _container(reader, limits, medium) as container:
            stream = container.streams.best(medium)
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise BadSampleError(f"it has no {medium}")
            if (decoder := stream.codec_context) is None:
                raise BadSampleError("it is cut short, or in a codec that FFmpeg cannot decode")
            for other in container.streams:
                if other is not stream:
                    other.discard = av.stream.Discard.all
            decoder.thread_count, decoder.options = 1, decoder_options(decoder.name, limits)
            yield stream
    except av.FFmpegError as error:
        raise BadSampleError(f"the {medium} is damaged: {error.strerror}") from None
    finally:
        if reader.failure:
            raise reader.failure


def packets_in(stream: Any) -> Iterator[Any]:
    """An empty one stands for a dropped frame, and a decoder would take it for the end."""
    return (packet for packet in stream.container.demux(stream) if packet.size)


def _container(reader: FileReader, limits: Limits, medium: str) -> Any:
    av, allowed = pyav(), {"format_whitelist": _FORMATS[medium], "protocol_whitelist": "none"}
    options = decoder_options("", limits)
    try:
        return av.open(reader, "r", None, options, allowed, metadata_errors="ignore")
    except av.FFmpegError as error:
        raise BadSampleError(
            f"it is cut short, or is no {medium} in a format that Feedline reads: {error.strerror}"
        ) from None
