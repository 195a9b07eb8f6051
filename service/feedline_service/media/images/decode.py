"""Any image file to uint8 HWC pixels, or to the numbers of a mask."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.images.jpeg import SIGNATURE, Jpeg
from feedline_service.media.images.opening import load_image
from feedline_service.media.images.samples import (
    check_layout,
    is_white_at_zero,
    refusal,
    stored_numbers,
    tiff_samples,
)

# Pillow decodes all but JPEG pictures, since OpenCV misreads some of their orientations, alphas and
# depths. The list is closed because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_DARKEST_PICTURE = 32
"""Where a file's type gives no scale, a picture that stays below this level is on another one."""


def open_image(
    file: bytes, mode: str, limits: Limits, *, upright: bool, op: str | None = None
) -> Jpeg | Array:
    """A JPEG comes back undecoded, so that the caller can ask for only a part of it."""
    if file.startswith(SIGNATURE):
        jpeg = Jpeg(file, mode, upright=upright, op=op)
        limits.check_pixels(*jpeg.shape[:2])
        return jpeg
    image, turn = load_image(file, _FORMATS, limits, upright=upright)
    check_layout(image)
    if is_white_at_zero(image) and image.mode not in ("1", "L"):
        raise refusal("it would be a negative, since 0 is white in it", "with 0 as black")
    if _has_no_scale(image):
        _check_scale(stored_numbers(np.asarray(image), image, file))
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return turn.upright(_pixels(image, mode))


def decode_mask(file: bytes, mode: str, limits: Limits, *, upright: bool) -> Array:
    """A file of one channel gives its numbers, HW. `mode` is for a file of colours."""
    image, turn = load_image(file, _FORMATS, limits, upright=upright)
    check_layout(image)
    if image.mode in ("LA", "PA"):
        values = np.asarray(image.getchannel(0))
    elif len(image.getbands()) > 1:
        values = _pixels(image, mode)[..., 0 if mode == "gray" else slice(None)]
    else:
        values = np.asarray(image)
    return turn.upright(stored_numbers(values, image, file))


def _pixels(image: Image.Image, mode: str) -> Array:
    image.info.pop("transparency", None)  # Alpha is dropped, of which Pillow would warn.
    try:
        pixels = np.atleast_3d(np.asarray(image.convert("L" if mode == "gray" else "RGB")))
    except ValueError as error:
        raise BadSampleError(f"the image cannot become {mode}: {error}") from None
    return pixels[..., ::-1] if mode == "bgr" else pixels


def _has_no_scale(image: Image.Image) -> bool:
    """Floats, and TIFFs of signed, 32-bit or 12-bit numbers."""
    if not isinstance(image, TiffImageFile):
        return image.mode == "F"
    kind, bits = tiff_samples(image)
    return kind != "u" or bits in (12, 32)


def _check_scale(values: Array) -> None:
    """Floats and bytes are taken as levels, and the rest as 16-bit, if that keeps the picture."""
    is_float = values.dtype.kind == "f"
    level = 1 if is_float or values.itemsize == 1 else 256
    low, high = values.min().item(), values.max().item()
    fits = low >= 0 and high < 256 * level
    if not (fits and (high >= _DARKEST_PICTURE * level or not (values % level).any())):
        raise refusal(
            f"its pixels are {'floats' if is_float else 'signed, 12-bit or 32-bit numbers'} from "
            f"{low:g} to {high:g}, which would be lost in 8 bits"
        )
