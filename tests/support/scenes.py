"""One painted sample with every kind of annotation, and a way to run ops on it."""

from dataclasses import replace

import numpy as np

from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.masks import MASKS
from feedline_service.media.images.masks import Masks
from feedline_service.sources.images.annotated import BOXES, PER_INSTANCE
from feedline_service.transforms.planner import make_plan
from support.annotated import paint
from support.chains import run_sample

PLACES = [(0, 0, 30, 28), (44, 20, 76, 60), (90, 56, 120, 90), (8, 56, 36, 84)]
FIELDS = {
    "image": Field(IMAGE, "uint8", (None, None, 3), "hwc"),
    "boxes": BOXES,
    "labels": PER_INSTANCE,
    "masks": Field(MASKS, "uint8", (None, None, None), role="masks", on="image"),
    "keypoints": replace(BOXES, shape=(None, 3, 3), role="keypoints", flip_pairs=[(1, 2)]),
    "mask": Field(ARRAY, "uint8", (None, None), role="mask", on="image"),
    "original_size": Field(ARRAY, "int64", (2,)),
}


def painted():
    image, masks, keypoints = paint(90, 120, PLACES)
    labels = np.arange(1, len(PLACES) + 1)
    return {
        "image": image,
        "boxes": np.float32(PLACES),
        "labels": labels,
        "masks": masks,
        "keypoints": keypoints,
        "mask": np.tensordot(labels, masks, 1).astype(np.uint8),
        "original_size": np.array([90, 120]),
    }


def run_scene(chain, seed=0, planner=make_plan, **changes):
    sample = painted() | changes
    return run_sample(chain, sample | {"masks": Masks.of(sample["masks"])}, FIELDS, seed, planner)[
        0
    ]
