"""TIFFs in layouts that neither Pillow nor OpenCV writes."""

import struct
import zlib

import numpy as np


def tiff(values, *, white_is_zero=False, compressed=False, planar=False):
    """Of HW or HWC values, in their own dtype and byte order."""
    values = np.atleast_3d(values)
    (height, width, channels), dtype = values.shape, values.dtype
    order = ">" if dtype.byteorder == ">" else "<"
    planes = values.transpose(2, 0, 1) if planar else [values]
    strips = [(np.packbits(each, 1) if dtype.kind == "b" else each).tobytes() for each in planes]
    strips = [zlib.compress(each) if compressed else each for each in strips]
    sizes = [len(each) for each in strips]
    tags = {
        256: [width],
        257: [height],
        258: [1 if dtype.kind == "b" else 8 * dtype.itemsize] * channels,
        259: [8 if compressed else 1],
        262: [2 if channels == 3 else int(not white_is_zero)],
        273: np.cumsum([8, *sizes[:-1]]),
        277: [channels],
        279: sizes,
        284: [1 + planar],
        339: [{"i": 2, "f": 3}.get(dtype.kind, 1)] * channels,
    }
    body, directory = b"".join(strips), struct.pack(f"{order}H", len(tags))
    for tag, numbers in tags.items():
        packed = struct.pack(f"{order}{len(numbers)}I", *numbers)
        if len(numbers) > 1:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        directory += struct.pack(f"{order}HHI", tag, 4, len(numbers)) + packed
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + directory + bytes(4)
