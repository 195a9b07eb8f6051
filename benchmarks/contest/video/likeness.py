"""Holds a contender's central clip to a plain decoding, so that none wins by doing other work."""

from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image

from contenders.recipe import SIZE
from contenders.video.recipe import FRAMES, Recipe

# Of 255. Decoders convert and resize a little differently, which makes about one.
LEVELS = 3


@cache
def central_clip(video: Path) -> np.ndarray:
    with av.open(video, metadata_errors="ignore") as container:
        count = sum(1 for _ in container.decode(container.streams.best("video")))
    wanted, frames = Recipe("", "center").frames_among(count), []
    with av.open(video, metadata_errors="ignore") as container:
        for number, frame in enumerate(container.decode(container.streams.best("video"))):
            if number in wanted:
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)
                small = Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BILINEAR)
                frames.append(np.asarray(small).transpose(2, 0, 1))
            if number == wanted[-1]:
                break
    return np.stack(frames + frames[-1:] * (FRAMES - len(frames)))


def levels_off(video: Path, batch: np.ndarray) -> float:
    """The mean difference in the frame that differs most."""
    expected = central_clip(video)
    if batch.shape != (1, *expected.shape) or batch.dtype != np.float32:
        raise RuntimeError(f"it gives {batch.dtype} {batch.shape}")
    return float(np.abs(batch[0] * 255 - expected).mean(axis=(1, 2, 3)).max())
