"""Data that the suite makes for itself, and ways to compare batches."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from feedline import Pipeline, ops, sources

PROJECT = Path(__file__).parents[2]
REFERENCE_DATA = Path(os.environ.get("FEEDLINE_TEST_DATA", PROJECT.parent / "shared" / "data"))
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def reference_data(name):
    """Real photographs and other systems' outputs, which are not ours to publish."""
    if not (REFERENCE_DATA / name).exists():
        pytest.skip(f"needs {name} of the reference data (FEEDLINE_TEST_DATA)")
    return REFERENCE_DATA / name


def picture(height, width, seed=0):
    """Smooth colour with grain, so that any slip of a pixel shows."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return (smooth + rng.integers(-20, 21, smooth.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file, format, **options
    )
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_photos(folder, count, classes=3):
    for number in range(count):
        pixels = picture(48 + 7 * (number % 9), 56 + 5 * (number % 11), number)
        file = encode(pixels, subsampling=number % 3, quality=90)
        write(folder / f"class{number * classes // count}" / f"{number:03}.jpg", file)
    return folder


def write_numbered(folder, count, bad=()):
    """Sample n is a 2x2 picture whose every value is n, or else a file that is no picture."""
    for number in range(count):
        file = encode(np.full((2, 2, 3), number, np.uint8), "PNG")
        write(folder / f"{number:03}.png", b"not a picture" if number in bad else file)
    return Pipeline(sources.ImageFolder(folder)).map(ops.Decode())


def training(folder, size=32, batch=8):
    return (
        Pipeline(sources.ImageFolder(folder))
        .map(ops.Decode(), ops.RandomResizedCrop(size), ops.RandomHorizontalFlip())
        .map(ops.Normalize(MEAN, STD), ops.HwcToChw())
        .shuffle(seed=0)
        .batch(batch)
    )


def frozen(value):
    """A value as something that compares byte for byte."""
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return [frozen(item) for item in value] if isinstance(value, list) else value


def record(batches):
    return [
        (batch.epoch, batch.step, batch.ids.tolist(), batch.valid.tolist(), frozen(batch))
        for batch in batches
    ]


def by_id(*loaders):
    """Every valid sample, which must come only once."""
    samples = {}
    for batch in (batch for loader in loaders for batch in loader):
        valid = zip(batch.ids[batch.valid].tolist(), batch.unbatch(valid_only=True), strict=True)
        for sample_id, sample in valid:
            assert sample_id not in samples
            samples[sample_id] = frozen(sample)
    return samples


def valid_ids(batches):
    return [sample_id for batch in batches for sample_id in batch.ids[batch.valid].tolist()]
