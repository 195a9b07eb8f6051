"""A plugin that adds a region proposal network's targets. They belong to the model, so here.

Serve with `--plugin examples/anchor_targets.py`, and put `{op: anchor_targets}` after the geometry,
before `normalize`. Pad with `pad_value: {anchor_labels: -1}`.
"""

import numpy as np

import feedline

OUTPUTS = {
    "anchor_labels": {"dtype": "int32", "shape": [None, None, None]},
    "anchor_deltas": {"dtype": "float32", "shape": [None, None, None, 4]},
}


@feedline.op(inputs=["image", "boxes", "iscrowd"], outputs=OUTPUTS, version=1)
def anchor_targets(
    image,
    boxes,
    iscrowd,
    rng,
    stride: int = 16,
    sizes: tuple[int, ...] = (64, 128, 256),
    keep: int = 256,
):
    """For each square anchor: 1 on an object, 0 on background, -1 if unused; and its deltas."""
    grid = (len(sizes), image.shape[0] // stride, image.shape[1] // stride)
    size, y, x = (axis.ravel() for axis in np.indices(grid))
    centres, sides = (np.stack([x, y], 1) + 0.5) * stride, np.array(sizes)[size, None]
    labels, deltas = np.zeros(len(centres), int), np.zeros((len(centres), 4))

    if len(boxes := boxes[iscrowd == 0]):
        low, high = (centres - sides / 2)[:, None], (centres + sides / 2)[:, None]
        shared = (np.minimum(high, boxes[:, 2:]) - np.maximum(low, boxes[:, :2])).clip(0).prod(2)
        extents = boxes[:, 2:] - boxes[:, :2]
        overlap = shared / (sides**2 + extents.prod(1) - shared)
        labels[overlap.max(1) >= 0.3] = -1
        labels[overlap.max(1) >= 0.7] = labels[overlap.argmax(0)] = 1
        match = overlap.argmax(1)
        offsets = boxes[match, :2] + extents[match] / 2 - centres
        deltas = np.hstack([offsets / sides, np.log(extents[match] / sides)])

    for label in (1, 0):  # At most half are objects.
        room = keep // 2 if label else keep - (labels == 1).sum()
        labels[rng.permutation(np.flatnonzero(labels == label))[room:]] = -1
    return labels.reshape(grid), (deltas * (labels == 1)[:, None]).reshape(*grid, 4)
