"""Boxes in a sample are x1, y1, x2, y2 in pixels, whatever form they were stored in."""

import numpy as np

from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError


def corners_of(boxes: Array, format: str) -> Array:
    first, second = np.hsplit(boxes.astype(np.float64), 2)
    forms = {
        "xyxy": (first, second),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
        "yxyx": (first[:, ::-1], second[:, ::-1]),
        "xyxy_inclusive": (first, second + 1),
    }
    return np.hstack(forms[format])


def from_format(boxes: Array, format: str) -> Array:
    """Raises ValueError if they cannot be in that format."""
    if (wrong := _not_finite(boxes)).any():
        raise ValueError(f"the box {boxes[wrong][0].tolist()} is not finite")
    if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
        raise ValueError(
            f"boxes are in pixels, but {boxes[0].tolist()} looks like fractions of the image; "
            "multiply them by its size in an op of your own, and give the format in its outputs"
        )
    corners = corners_of(boxes, format)
    if (wrong := _inside_out(corners)).any():
        raise ValueError(f"as {format}, {boxes[wrong][0].tolist()} has a negative width or height")
    return corners


def check_corners(boxes: Array, name: str) -> None:
    """Moving a box that is inside out would make a plausible wrong one of it."""
    if (wrong := _not_finite(boxes)).any():
        raise BadSampleError(f"in {name!r}, the box {boxes[wrong][0].tolist()} is not finite")
    if (wrong := _inside_out(boxes)).any():
        raise BadSampleError(
            f"{name!r} should be x1, y1, x2, y2, but {boxes[wrong][0].tolist()} has x2 < x1 or "
            "y2 < y1; if it is stored otherwise, declare its format, such as format: xywh"
        )


def _not_finite(boxes: Array) -> Array:
    return np.asarray(~np.isfinite(boxes).all(axis=1))


def _inside_out(corners: Array) -> Array:
    return np.asarray((corners[:, 2:] < corners[:, :2]).any(axis=1))
