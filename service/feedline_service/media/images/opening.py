"""Has Pillow load a file, whatever its metadata and whatever this process has set in Pillow."""

import contextlib
import io
import re
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator, Sequence
from types import ModuleType

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.images.orientation import AS_STORED, Orientation, orientation_in

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_REMARKS = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
_AVIF_EXIF_ITEM = re.compile(rb"(?<=infe)([\x02\x03].{7,9})Exif", re.DOTALL)
_SETTINGS_LOCK = threading.RLock()


def load_image(
    file: bytes, formats: Sequence[str], limits: Limits, *, upright: bool
) -> tuple[Image.Image, Orientation]:
    """The image, and the turn that its pixels still need."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            _setting(ImageFile, "LOAD_TRUNCATED_IMAGES", False),
        ):
            return _load_despite_metadata(file, formats, limits, upright)
    except (BadSampleError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadSampleError(_why_unknown(file, formats)) from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise BadSampleError(f"the image is truncated or damaged: {error}") from None


def _why_unknown(file: bytes, formats: Sequence[str]) -> str:
    if "TIFF" in formats and file.startswith(_TIFF_SIGNATURES):
        return (
            "the TIFF is damaged, or of a kind that cannot be decoded, such as float or 32-bit "
            "colour; save it with 8 or 16 bits, or read it with an op of your own"
        )
    return f"not an image ({', '.join(formats)})" if file else "the file is empty"


def _load_despite_metadata(
    file: bytes, formats: Sequence[str], limits: Limits, upright: bool
) -> tuple[Image.Image, Orientation]:
    try:
        return _load(file, formats, limits, upright)
    except Image.DecompressionBombError:
        with _setting(Image, "MAX_IMAGE_PIXELS", None):  # Limits.max_pixels takes its place.
            return _load_despite_metadata(file, formats, limits, upright)
    except (OSError, ValueError, SyntaxError, RuntimeError, struct.error):
        if (bare := _without_metadata(file)) == file:
            raise
        return _load_despite_metadata(bare, formats, limits, upright)


def _load(
    file: bytes, formats: Sequence[str], limits: Limits, upright: bool
) -> tuple[Image.Image, Orientation]:
    image = Image.open(io.BytesIO(file), formats=list(formats))
    limits.check_pixels(image.height, image.width)
    if image.format != "TIFF":
        image.load()
        if image.format in ("JPEG", "MPO"):  # A mask must turn as a `Jpeg` does: by EXIF alone.
            image.info.pop("xmp", None)
        return image, orientation_in(image.getexif) if upright else AS_STORED
    # Pillow turns a TIFF upright as it loads it, and reads every directory of its EXIF.
    turn = orientation_in(image.getexif)
    for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop):
        image.getexif().pop(directory, None)
    image.load()
    return image, AS_STORED if upright else turn.inverse


def _without_metadata(file: bytes) -> bytes:
    if file.startswith(_PNG_SIGNATURE):
        return b"".join([_PNG_SIGNATURE, *_needed_chunks(file)])
    # An AVIF's orientation lies outside its EXIF, and items of unknown types are passed over.
    return _AVIF_EXIF_ITEM.sub(rb"\1skip", file, count=1) if file[4:8] == b"ftyp" else file


def _needed_chunks(png: bytes) -> Iterator[bytes]:
    """All but profiles, texts and damaged EXIF. ImageMagick keeps EXIF in a text."""
    start = len(_PNG_SIGNATURE)
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        kind, start = chunk[4:8], start + len(chunk)
        if kind == b"eXIf" or chunk.startswith(b"Raw profile type exif\0", 8):
            if zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
                yield chunk
        elif kind not in _PNG_REMARKS:
            yield chunk


@contextlib.contextmanager
def _setting(module: ModuleType, name: str, value: object) -> Iterator[None]:
    """Pillow's settings are global, and the process may be a user's, so they are put back."""
    with _SETTINGS_LOCK:
        if (before := getattr(module, name)) != value:
            setattr(module, name, value)
            try:
                yield
            finally:
                setattr(module, name, before)
            return
    yield
