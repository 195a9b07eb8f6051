"""What the decoders share: a DataLoader, and the quickest way from their frames to a batch."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
import torch

from contenders.pytorch import Samples, endless_order
from contenders.recipe import SIZE, Batches, Setups
from contenders.video.recipe import FRAMES, Recipe
from harness import CORES

Frames = Sequence[np.ndarray]
"""Each is uint8 [height, width, 3], and already cropped."""
Read = Callable[[Recipe, int, str], Frames]
"""Takes the decoder's threads, and a file."""


def cropped(recipe: Recipe, frames: Frames) -> Frames:
    top, left, height, width = recipe.window_in(*frames[0].shape[:2])
    return [frame[top : top + height, left : left + width] for frame in frames]


def resized(frame: np.ndarray) -> np.ndarray:
    """Antialiasing changes nothing where a window grows, so OpenCV can do those."""
    if max(frame.shape) <= SIZE:
        return cv2.resize(frame, (SIZE, SIZE))
    # torch's AVX2 resize of bytes wants their channels last, with no gaps between the rows.
    packed = torch.from_numpy(np.ascontiguousarray(frame)[None]).permute(0, 3, 1, 2)
    small = torch.nn.functional.interpolate(packed, (SIZE, SIZE), mode="bilinear", antialias=True)
    return small[0].permute(1, 2, 0).numpy()


def clip_of(recipe: Recipe, frames: Frames) -> torch.Tensor:
    clip, flips = np.empty((FRAMES, 3, SIZE, SIZE), np.uint8), recipe.flips()
    for frame, planes in zip(frames, clip, strict=False):
        if frame.shape[:2] != (SIZE, SIZE):
            frame = resized(frame)
        cv2.split(cv2.flip(frame, 1) if flips else frame, list(planes))
    clip[len(frames) :] = clip[len(frames) - 1]
    return torch.from_numpy(clip)


def as_floats(clips: np.ndarray) -> np.ndarray:
    """A frame at a time, so that it stays in the processor's cache."""
    results = np.empty(clips.shape, np.float32)
    for place in np.ndindex(clips.shape[:2]):
        results[place] = clips[place]
        results[place] *= np.float32(1 / 255)
    return results


def batches(recipe: Recipe, read: Read, workers: int = CORES, threads: int = 1) -> Batches:
    """Pixels travel as bytes. The order has no end, so the workers are started only once."""
    files = recipe.files()
    for clips, _ in torch.utils.data.DataLoader(
        Samples(files, [partial(read, recipe, threads), partial(clip_of, recipe)]),
        recipe.batch,
        sampler=endless_order(len(files), shuffle=True),
        num_workers=workers,
        in_order=False,  # Clips differ in cost, and a dear batch would hold up the other worker.
        timeout=60,
    ):
        yield as_floats(clips.numpy())


def layouts(recipe: Recipe, read: Read) -> Setups:
    return {
        f"{CORES} workers": partial(batches, recipe, read),
        f"{2 * CORES} workers": partial(batches, recipe, read, 2 * CORES),
        f"{CORES} workers of {CORES} threads": partial(batches, recipe, read, CORES, CORES),
        f"1 worker of {CORES} threads": partial(batches, recipe, read, 1, CORES),
    }
