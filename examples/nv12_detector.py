"""Feeds a folder of photos to a detector that takes an NV12 picture and its size.

python examples/nv12_detector.py FOLDER, with a server running that can read FOLDER
"""

import sys

import numpy as np

from feedline import Client, Pipeline, ops, sources

SIDE = 416


def detector(nv12: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Stands in for a model with two inputs: it finds each picture's brightest pixel."""
    height, width = sizes[0].astype(int)
    luma = nv12[:, : height * width]
    return np.stack(np.divmod(luma.argmax(axis=1), width), axis=1)


pipeline = (
    Pipeline(sources.ImageFolder(sys.argv[1]))
    .map(ops.Decode(), ops.Resize(SIDE, antialias=False), ops.CenterCrop(SIDE), ops.ToNv12())
    .map(ops.Constant("image_size", [SIDE, SIDE], dtype="float32"))
    .batch(4)
)
client = Client()
client.put("nv12", pipeline, replace=True)
for batch in client.loader("nv12"):
    for sample_id, (y, x) in zip(
        batch.ids, detector(batch["image"], batch["image_size"]), strict=True
    ):
        print(f"image {sample_id}: brightest at x={x}, y={y}")
