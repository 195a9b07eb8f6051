"""One timed run of one loader. Each imports its own library, since they are installed apart."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from harness import CORES, rate_of, server

BATCH, SIZE = 64, 224
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def count(images: Sequence[np.ndarray]) -> int:
    first = images[0]
    if (
        first.dtype != np.float32
        or len(first) != 3
        or (min(first.shape[1:]) != SIZE and max(first.shape) < 800)
    ):
        raise ValueError(f"not the recipe's image: {first.dtype} {first.shape}")
    return len(images)


def feedline(recipe: str, folder: Path) -> float:
    from feedline import Client, Pipeline, ops, sources

    if recipe == "coco":
        pipeline = (
            Pipeline(sources.Coco(folder, folder / "instances.json", masks=True))
            .map(ops.Decode(), ops.Resize(800, max_size=1333), ops.RandomHorizontalFlip())
            .map(ops.ToTensor())
            .batch(2, collate="list")
        )
    else:
        pipeline = (
            Pipeline(sources.ImageFolder(folder))
            .map(ops.Decode(), ops.RandomResizedCrop(SIZE), ops.RandomHorizontalFlip())
            .map(ops.RandAugment())
            .map(ops.Normalize(MEAN, STD), ops.HwcToChw())
            .batch(BATCH)
        )
    with server(folder) as url:
        Client(url).put("train", pipeline.shuffle())
        with Client(url).loader("train") as loader:
            return rate_of(lambda: sum(count(batch["image"]) for batch in loader))


def pytorch(recipe: str, folder: Path, on_tensors: bool = False) -> float:
    import torch
    from torchvision import datasets, transforms
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    first = [v2.ToImage()] if on_tensors else []
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    options = {"shuffle": True, "num_workers": CORES, "persistent_workers": True}
    if recipe == "coco":
        steps = v2.Compose(
            [*first, v2.Resize(800, max_size=1333), v2.RandomHorizontalFlip(), *to_float]
        )
        dataset = datasets.CocoDetection(folder, folder / "instances.json", transforms=steps)
        dataset = datasets.wrap_dataset_for_transforms_v2(dataset, ["boxes", "labels", "masks"])
        loader = torch.utils.data.DataLoader(dataset, 2, collate_fn=list, **options)
        return rate_of(
            lambda: sum(count([image.numpy() for image, _ in batch]) for batch in loader)
        )

    steps = [
        *first,
        v2.RandomResizedCrop(SIZE),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(),
        *to_float,
    ]
    steps.append(transforms.Normalize(np.divide(MEAN, 255), np.divide(STD, 255), inplace=True))
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(dataset, BATCH, **options)
    return rate_of(lambda: sum(count(images.numpy()) for images, _ in loader))


if __name__ == "__main__":
    loaders = {
        "feedline": feedline,
        "pytorch": pytorch,
        "tensors": partial(pytorch, on_tensors=True),
    }
    print(loaders[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
