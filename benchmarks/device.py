"""Checks `feedline.torch` on a device against the NumPy loader, then times it.

    python benchmarks/device.py --device cuda

It makes its own images, and exits non-zero if one byte differs.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

from feedline import Batch, Client
from feedline.torch import TorchLoader
from harness import server

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALIZE = [{"op": "to_tensor"}, {"op": "normalize", "mean": MEAN, "std": STD}]
IN_BYTES = {"op": "normalize", "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
ERASE = {"op": "random_erasing", "p": 0.7, "value": [0.1, -2, 3]}


def write_images(folder: Path, count: int, side: int) -> Path:
    """Class folders of JPEGs in many sizes, and COCO annotations of 0 to 2 triangles on each."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(count):
        width, height = (side + rng.integers(0, side // 2, 2)).tolist()
        coarse = Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8))
        name = f"class{number % 5}/{number}.jpg"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        coarse.resize((width, height), Image.Resampling.BICUBIC).save(folder / name)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for x, y in rng.integers(0, side // 2, (number % 3, 2)).tolist():
            shape = {"bbox": [x, y, 21, 13], "segmentation": [[x, y, x + 21, y, x, y + 13]]}
            annotations.append(
                {"id": len(annotations), "image_id": number, "category_id": 1, "iscrowd": 0} | shape
            )
    categories = [{"id": 1, "name": "triangle"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
    return folder


def spec(folder: Path, *transforms: dict, **batch: object) -> dict:
    return {
        "source": {"type": "image_folder", "path": str(folder)},
        "transforms": [{"op": "decode"}, *transforms],
        "batch": {"size": 4, **batch},
        "shuffle": True,
    }


def crop(size: int) -> dict:
    return {"op": "random_resized_crop", "size": size}


def cast(dtype: str) -> dict:
    return {"op": "cast", "dtype": dtype}


def cases(folder: Path) -> dict[str, dict]:
    """Between them, every finishing step, on stacks and on lists."""
    small, mixup, cutmix = crop(80), {"mixup_alpha": 0.8}, {"cutmix_alpha": 1.0}
    coco = {"type": "coco", "path": str(folder), "annotations": str(folder / "instances.json")}
    coco = {"source": coco | {"masks": True}}
    return {
        "uint8": spec(folder, small),
        "undecoded": spec(folder) | {"transforms": []},
        "normalize, channels first": spec(folder, small, *NORMALIZE),
        "normalize, channels last": spec(folder, small, IN_BYTES),
        "normalize by one value": spec(folder, small, {"op": "normalize", "mean": 127, "std": 7}),
        "normalize uint16": spec(folder, small, cast("uint16"), IN_BYTES),
        "float16": spec(folder, small, *NORMALIZE, cast("float16")),
        "float64": spec(folder, small, *NORMALIZE, cast("float64"), ERASE),
        "erase": spec(folder, small, *NORMALIZE, ERASE),
        "erase uint8": spec(folder, small, ERASE | {"value": 9}, IN_BYTES),
        "mixup, with fillers": spec(folder, small, *NORMALIZE, ERASE, mix=mixup, last="pad"),
        "mixup in float16": spec(folder, small, *NORMALIZE, cast("float16"), mix=mixup),
        "cutmix": spec(folder, small, *NORMALIZE, mix=cutmix, last="pad"),
        "cutmix uint8": spec(folder, small, mix=cutmix),
        "pad": spec(folder, *NORMALIZE, ERASE, collate="pad", pad_value=-0.3, pad_to_multiple=32),
        "pad uint8": spec(folder, collate="pad", pad_value=114),
        "list": spec(folder, *NORMALIZE, cast("float16"), collate="list"),
        "masks, padded": spec(folder, IN_BYTES, collate="pad") | coco,
        "masks, listed": spec(folder, {"op": "to_tensor"}, collate="list") | coco,
    }


def same(got: object, expected: object, device: torch.device) -> bool:
    if isinstance(expected, list):
        return len(got) == len(expected) and all(map(same, got, expected, [device] * len(got)))
    if not isinstance(expected, np.ndarray):
        return got == expected
    array = got.cpu().numpy()
    alike = (got.device.type, array.dtype, array.shape) == (
        device.type,
        expected.dtype,
        expected.shape,
    )
    return alike and array.tobytes() == expected.tobytes()


def differences(got: Batch, expected: Batch, device: torch.device) -> list[str]:
    got, expected = ({**each, "ids": each.ids, "valid": each.valid} for each in (got, expected))
    return [name for name in got | expected if not same(got[name], expected[name], device)]


def check_steps(client: Client, name: str, device: torch.device) -> list[str]:
    """Holds every batch of two epochs until the end, so none may have been overwritten."""
    with client.loader(name) as plain, TorchLoader(client.loader(name), device) as loader:
        got, expected = (list(islice(each.forever(), 2 * len(each))) for each in (loader, plain))
    return [
        f"{field} at step {step}"
        for step, pair in enumerate(zip(got, expected, strict=True))
        for field in differences(*pair, device)
    ]


def check_reuse(client: Client, name: str, device: torch.device, steps: int) -> list[str]:
    """Lets go of each batch while the device has yet to read it, as a trainer does.

    On a GPU the reads queue behind a long kernel, on the default stream and then on another. The
    trainer also pauses now and then, so that the prefetch queue is sometimes full.
    """
    with client.loader(name) as plain:
        expected = [batch["image"] for batch in islice(plain.forever(), steps)]
    faults = []
    for stream in (None, torch.cuda.Stream(device)) if device.type == "cuda" else (None,):
        copies, places = [], set()
        with TorchLoader(client.loader(name), device) as loader, torch.cuda.StreamContext(stream):
            for step, batch in enumerate(islice(loader.forever(), steps)):
                if device.type == "cuda":
                    torch.cuda._sleep(40_000_000)
                copies.append(batch["image"].clone())
                places.add(batch["image"].data_ptr())
                if step % 8 == 7:
                    wait_for(device)
                    time.sleep(0.05)
            wait_for(device)
        faults += [f"step {n}" for n in range(steps) if not same(copies[n], expected[n], device)]
        if len(places) == steps:
            faults.append("no memory was used twice, so this shows nothing")
    return faults


def check_pinning(client: Client, name: str, device: torch.device) -> list[str]:
    with TorchLoader(client.loader(name), device) as loader:
        buffer = loader._device.allocate((1 << 20,), np.uint8)
        return [] if torch.from_numpy(buffer[64:]).is_pinned() else ["payloads are not pinned"]


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def verify(client: Client, folder: Path, device: torch.device) -> bool:
    faults = {}
    for number, (title, document) in enumerate(cases(folder).items()):
        client.put(f"case-{number}", document)
        faults[title] = check_steps(client, f"case-{number}", device)
    for title, ending in (("floats", NORMALIZE), ("uint8", [])):
        client.put(title, spec(folder, crop(320), *ending, last="drop"))
        faults[f"slow trainer, {title}"] = check_reuse(client, title, device, 48)
    if device.type == "cuda":
        faults["pinned memory"] = check_pinning(client, "floats", device)
        with mock.patch.object(torch.Tensor, "record_stream"):
            spoilt = check_reuse(client, "floats", device, 48)
        print(f"As a control, with record_stream off, the slow trainer finds {len(spoilt)} faults")
    for title, found in faults.items():
        print(f"{title}: {'FAILED: ' + ', '.join(found[:5]) if found else 'ok'}")
    return not any(faults.values())


def timed(images: Iterator[torch.Tensor], steps: int, device: torch.device) -> list[float]:
    """Images a second, then microseconds an image: this process's CPU, and its loop's alone."""
    for _ in islice(images, 4):
        wait_for(device)
    clocks = time.perf_counter, time.process_time, time.thread_time
    before, count = [clock() for clock in clocks], sum(map(len, islice(images, steps)))
    wait_for(device)
    seconds, *cpu = (clock() - start for clock, start in zip(clocks, before, strict=True))
    return [count / seconds, *(1e6 * each / count for each in cpu)]


def measure(client: Client, name: str, device: torch.device, steps: int, rounds: int) -> None:
    def moved(move: Callable[[torch.Tensor], torch.Tensor]) -> list[float]:
        with TorchLoader(client.loader(name)) as loader:
            return timed((move(batch["image"]) for batch in loader.forever()), steps, device)

    def finished_there() -> list[float]:
        with TorchLoader(client.loader(name), device) as loader:
            return timed((batch["image"] for batch in loader.forever()), steps, device)

    ways = {"TorchLoader(loader, device)": finished_there}
    ways["float batches, .to(device)"] = lambda: moved(lambda floats: floats.to(device))
    if device.type == "cuda":
        ways["float batches, pinned, then .to(device)"] = lambda: moved(
            lambda floats: floats.pin_memory().to(device, non_blocking=True)
        )
    runs = [[way() for way in ways.values()] for _ in range(rounds)]
    print(f"\n| {name} | Images a second | Trainer CPU an image | In the loop's thread |")
    print("|---|---|---|---|")
    for title, results in zip(ways, zip(*runs, strict=True), strict=True):
        rate, cpu, own = map(statistics.median, zip(*results, strict=True))
        print(f"| {title} | {rate:,.0f} | {cpu:,.0f} µs | {own:,.0f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=60, help="batches in each timed run")
    parser.add_argument("--rounds", type=int, default=3, help="0 only checks")
    options = parser.parse_args()
    device, size = options.device, options.batch_size
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        print(torch.cuda.get_device_name())
    print(f"torch {torch.__version__} on {device}")
    with tempfile.TemporaryDirectory() as scratch, server(scratch) as url:
        client = Client(url)
        passed = verify(client, write_images(Path(scratch, "few"), 14, 80), device)
        if options.rounds:
            folder = write_images(Path(scratch, "many"), 8 * size, 256)
            mixing = {"mix": {"mixup_alpha": 0.2, "cutmix_alpha": 1.0}}
            for name, ending, batch in (("plain", [], {}), ("mixed", [ERASE | {"p": 0.1}], mixing)):
                client.put(name, spec(folder, crop(224), *NORMALIZE, *ending, size=size, **batch))
                measure(client, name, device, options.steps, options.rounds)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
