"""Any image file to uint8 HWC pixels."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.images.jpeg import SIGNATURE, Jpeg

# Pillow decodes these, since OpenCV misreads some of their orientations, alphas and depths. The
# list is closed because Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
Image.MAX_IMAGE_PIXELS = None  # Limits.max_pixels takes its place.


def open_image(
    file: bytes, mode: str, limits: Limits, *, upright: bool, op: str | None = None
) -> Jpeg | Array:
    """A JPEG comes back undecoded, so that the caller can ask for only a part of it."""
    if file.startswith(SIGNATURE):
        jpeg = Jpeg(file, mode, upright=upright, op=op)
        limits.check_pixels(*jpeg.shape[:2])
        return jpeg
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decode_other(file, mode, limits, upright)
    except (BadSampleError, MemoryError):
        raise
    except UnidentifiedImageError:
        formats = ", ".join(("JPEG", *_FORMATS))
        raise BadSampleError(f"not an image ({formats})" if file else "the file is empty") from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise BadSampleError(f"the image is truncated or damaged: {error}") from None


def _decode_other(file: bytes, mode: str, limits: Limits, upright: bool) -> Array:
    image: Image.Image = Image.open(io.BytesIO(file), formats=_FORMATS)
    limits.check_pixels(image.height, image.width)
    image.load()
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    pixels = np.asarray(image.convert("L" if mode == "gray" else "RGB"))
    pixels = pixels.reshape(image.height, image.width, -1)
    return np.ascontiguousarray(pixels[..., ::-1]) if mode == "bgr" else pixels
