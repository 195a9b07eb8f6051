"""The one door to FFmpeg, which gets the bytes that it is handed and can open nothing else."""

import contextlib
import io
import platform
from collections.abc import Iterator
from functools import cache
from typing import Any

from feedline._errors import SpecError
from feedline_service.core.extents import File, read_part
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits

# The list is closed, since playlists and scripts are formats too, and name other files.
_FORMATS = "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_FIRST_READ_BYTES, _MOST_READ_BYTES = 1 << 16, 1 << 22
_MOST_INT = (1 << 31) - 1


@cache
def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise SpecError(
            "this needs Feedline's video extra; in a clone of Feedline, run: "
            'pip install ".[video]"'
        ) from None
    return av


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
def opened(file: File, limits: Limits) -> Iterator[Any]:
    """Gives the best video stream. Whatever FFmpeg objects to makes a bad sample."""
    av, reader = pyav(), _Reader(file)
    try:
        with _container(reader, limits) as container:
            stream = container.streams.best("video")
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise BadSampleError("it has no video")
            if (decoder := stream.codec_context) is None:
                raise BadSampleError("it is cut short, or in a codec that FFmpeg cannot decode")
            for other in container.streams:
                if other is not stream:
                    other.discard = av.stream.Discard.all
            decoder.thread_count, decoder.options = 1, decoder_options(decoder.name, limits)
            yield stream
    except av.FFmpegError as error:
        raise BadSampleError(f"the video is damaged: {error.strerror}") from None
    finally:
        if reader.failure:
            raise reader.failure


def packets_in(stream: Any) -> Iterator[Any]:
    """An empty one stands for a dropped frame, and a decoder would take it for the end."""
    return (packet for packet in stream.container.demux(stream) if packet.size)


def _container(reader: "_Reader", limits: Limits) -> Any:
    av, allowed = pyav(), {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    options = decoder_options("", limits)
    try:
        return av.open(reader, "r", None, options, allowed, metadata_errors="ignore")
    except av.FFmpegError as error:
        raise BadSampleError(
            f"it is cut short, or is no video in a format that Feedline reads: {error.strerror}"
        ) from None


class _Reader:
    """Reads further ahead the longer it reads straight on, since each read may be a request."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0
        self._block, self._block_start = b"", 0
        self.failure: Exception | None = None
        """Of the storage. FFmpeg would take it for the file's end, or for damage."""

    def read(self, count: int) -> bytes:
        if not 0 <= self._at < len(self._file) or self.failure:
            return b""
        if not 0 <= (within := self._at - self._block_start) < len(self._block):
            goes_on = 0 <= within < 2 * len(self._block)
            size = min(max(2 * len(self._block) * goes_on, _FIRST_READ_BYTES), _MOST_READ_BYTES)
            try:
                self._block = read_part(self._file, self._at, size)
            except Exception as error:
                self.failure = error
                return b""
            self._block_start, within = self._at, 0
        part = self._block[within : within + count]
        self._at += len(part)
        return part

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_CUR: self._at, io.SEEK_END: len(self._file)}.get(whence, 0)
        return self._at

    def tell(self) -> int:
        return self._at
