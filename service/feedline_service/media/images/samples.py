"""The numbers that a file stores, where Pillow gives others."""

import re

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError

_PNM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*)++(\d+)){3}")
_PNG_DEPTH_AT = 24
_TIFF_KINDS = {1: "u", 2: "i", 3: "f"}


def refusal(why: str, save_as: str = "with 8 or 16 bits") -> BadSampleError:
    return BadSampleError(f"{why}; save it {save_as}, or read it with an op of your own")


def tiff_samples(image: TiffImageFile) -> tuple[str, int]:
    """Their kind, as NumPy spells it, and their bits."""
    kind, bits = (image.tag_v2.get(tag, (1,))[0] for tag in (Tag.SampleFormat, Tag.BitsPerSample))
    return _TIFF_KINDS[kind], bits


def is_white_at_zero(image: Image.Image) -> bool:
    tags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    return tags.get(Tag.PhotometricInterpretation) == 0


def check_layout(image: Image.Image) -> None:
    """Refuses the TIFFs whose bytes Pillow puts together wrongly."""
    if not isinstance(image, TiffImageFile):
        return
    is_big_endian, is_raw = image.tag_v2.prefix == b"MM", image.info["compression"] == "raw"
    if is_big_endian and not is_raw and image.mode in ("I", "F"):
        why = "a compressed big-endian TIFF of floats or signed numbers cannot be decoded"
        raise refusal(why, "little-endian")
    if is_raw and image.tag_v2.get(Tag.PlanarConfiguration) == 2:
        # Pillow takes each plane as the plainest form of its mode.
        plain_bits = {"1": 1, "I": 32, "F": 32}.get(image.mode, 8)
        is_swapped = is_big_endian and plain_bits == 32
        if tiff_samples(image)[1] != plain_bits or is_swapped or is_white_at_zero(image):
            raise refusal("this TIFF's separate planes cannot be decoded", "interleaved")


def stored_numbers(values: Array, image: Image.Image, file: bytes) -> Array:
    """Pillow stretches numbers to fill 8 or 16 bits, inverts some, and mistakes some signs."""
    if image.mode == "1":
        return (values ^ is_white_at_zero(image)).astype(np.uint8)
    if image.mode in ("P", "PA"):
        return values
    maximum = _maximum(image, file)
    if values.dtype == np.uint8 and maximum > 255:
        raise refusal("its channels of 16 bits would be cut to 8", "with one channel")
    if image.format == "PPM" and image.mode != "F":
        return _unstretched(values, maximum)
    if not isinstance(image, TiffImageFile):
        return values
    if values.dtype == np.uint8:
        values = _unstretched(~values if is_white_at_zero(image) else values, maximum)
    kind, bits = tiff_samples(image)
    return values.astype(f"{kind}{-(-bits // 8)}", copy=False)


def _maximum(image: Image.Image, file: bytes) -> int:
    if isinstance(image, TiffImageFile):
        return (1 << tiff_samples(image)[1]) - 1
    if image.format == "PNG":
        return (1 << file[_PNG_DEPTH_AT]) - 1
    return int(header[1]) if (header := _PNM_MAXIMUM.match(file)) else 255


def _unstretched(values: Array, maximum: int) -> Array:
    full = np.iinfo(dtype := np.min_scalar_type(maximum)).max
    return (values if maximum == full else np.rint(values * (maximum / full))).astype(dtype)
