"""One timed run of one loader. Each imports its own library, since they are installed apart."""

import sys
from pathlib import Path

import numpy as np

from harness import CORES, rate_of, server

BATCH, SIZE = 64, 224
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def count(images: np.ndarray) -> int:
    if images.dtype != np.float32 or images.shape[1:] != (3, SIZE, SIZE):
        raise ValueError(f"not the recipe's batch: {images.dtype} {images.shape}")
    return len(images)


def feedline(folder: Path) -> float:
    from feedline import Client, Pipeline, ops, sources

    pipeline = (
        Pipeline(sources.ImageFolder(folder))
        .map(ops.Decode(), ops.RandomResizedCrop(SIZE), ops.RandomHorizontalFlip())
        .map(ops.Normalize(MEAN, STD), ops.HwcToChw())
        .shuffle()
        .batch(BATCH)
    )
    with server(folder) as url:
        Client(url).put("train", pipeline)
        with Client(url).loader("train") as loader:
            return rate_of(lambda: sum(count(batch["image"]) for batch in loader))


def dali(folder: Path) -> float:
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def recipe():
        files, labels = fn.readers.file(file_root=str(folder), random_shuffle=True, name="files")
        images = fn.decoders.image_random_crop(files, random_area=[0.08, 1.0], num_attempts=10)
        images = fn.resize(images, size=[SIZE, SIZE], antialias=True)
        mirror = fn.random.coin_flip()
        images = fn.crop_mirror_normalize(
            images, mean=MEAN, std=STD, mirror=mirror, dtype=types.FLOAT, output_layout="CHW"
        )
        return images, labels

    pipeline = recipe()
    pipeline.build()
    steps = range(pipeline.epoch_size("files") // BATCH)
    return rate_of(lambda: sum(count(np.asarray(pipeline.run()[0].as_tensor())) for _ in steps))


def pytorch(folder: Path) -> float:
    import torch
    from torchvision import datasets, transforms

    torch.set_num_threads(1)
    recipe = transforms.Compose(
        [
            transforms.RandomResizedCrop(SIZE),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(np.divide(MEAN, 255), np.divide(STD, 255), inplace=True),
        ]
    )
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, recipe),
        BATCH,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
    )
    return rate_of(lambda: sum(count(images.numpy()) for images, _ in loader))


if __name__ == "__main__":
    print({"feedline": feedline, "dali": dali, "pytorch": pytorch}[sys.argv[1]](Path(sys.argv[2])))
