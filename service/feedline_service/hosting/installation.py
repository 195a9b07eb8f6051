"""What this installation is made of."""

import platform
from importlib.metadata import version
from typing import Any

import cv2

from feedline._wire.widening import look_up
from feedline_service.media.audio.mel import CAN_USE_VECTORS
from feedline_service.media.audio.sndfile import CAN_DECODE_FLAC
from feedline_service.media.images.grid import CAN_GATHER
from feedline_service.media.images.jpeg import CAN_DECODE_REGIONS
from feedline_service.media.images.resize import CAN_RESIZE_WITH_SIMD

_REINSTALL = "then install Feedline again with pip's --force-reinstall --no-cache-dir."


def versions() -> dict[str, str]:
    others = {name: version(name) for name in ("numpy", "pillow")}
    return {"python": platform.python_version(), "opencv": cv2.__version__, **others}


def fast_paths() -> dict[str, dict[str, Any]]:
    return {
        "cropped_jpeg_decoding": _path(
            CAN_DECODE_REGIONS,
            "OpenCV decodes whole images: the same pixels, more slowly. Install a C compiler and "
            f"libjpeg-turbo's headers (apt install gcc libjpeg-dev), {_REINSTALL}",
        ),
        "small_sample_stacking": _path(
            CAN_GATHER,
            "Small arrays are cropped and flipped one by one, and resizing copies more: the same "
            f"pixels, more slowly. Install a C compiler, {_REINSTALL}",
        ),
        "widening_by_table": _path(
            look_up is not None,
            "NumPy turns bytes into floats: the same values, more slowly. Install a C compiler, "
            + _REINSTALL,
        ),
        "flac_and_mel_features": _path(
            CAN_DECODE_FLAC and CAN_USE_VECTORS,
            "libsndfile decodes FLAC, and NumPy makes mel features: the same values, many times "
            f"more slowly. Install a C compiler, {_REINSTALL}",
        ),
        "simd_resize": _path(
            CAN_RESIZE_WITH_SIMD,
            "Pillow does antialiased resizing: slower, and up to two levels apart. Run pip install "
            "cykooz.resizer, which needs a Rust compiler where it has no wheel.",
        ),
    }


def _path(enabled: bool, advice: str) -> dict[str, Any]:
    return {"enabled": True} if enabled else {"enabled": False, "advice": advice}
