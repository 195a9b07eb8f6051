"""Reduced-size decoding against exact, on 12-megapixel JPEGs: speed, and how far pixels move."""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from feedline import Client, Pipeline, ops, sources
from harness import pin_cores, server

HEIGHT, WIDTH = 3000, 4000
CHAINS = {
    "Training": [ops.RandomResizedCrop(224), ops.RandomHorizontalFlip()],
    "Validation": [ops.Resize(256), ops.CenterCrop(224)],
}


def write_photos(originals: list[Path], folder: Path, count: int, tiles: int) -> None:
    """Each is a mosaic of several, since one enlarged photo would have far too little detail."""
    tile = WIDTH // tiles, HEIGHT // tiles
    for number in range(count):
        photo = Image.new("RGB", (WIDTH, HEIGHT))
        for place in range(tiles**2):
            with Image.open(originals[(number * tiles**2 + place) % len(originals)]) as original:
                corner = place % tiles * tile[0], place // tiles * tile[1]
                photo.paste(ImageOps.fit(original.convert("RGB"), tile), corner)
        photo.save(folder / f"{number:04}.jpg", quality=92, subsampling="4:2:0")


def run_epoch(client: Client, name: str, epoch: int) -> tuple[np.ndarray, float]:
    """The images, and how many came each second."""
    started = time.perf_counter()
    with client.loader(name, epoch=epoch) as loader:
        images = np.concatenate([batch["image"] for batch in loader])
        return images, len(images) / (time.perf_counter() - started)


def compare(client: Client, label: str, folder: Path, runs: int) -> str:
    for name in ("exact", "reduced"):
        chain = [ops.Decode(reduced=name == "reduced"), *CHAINS[label]]
        client.put(name, Pipeline(sources.ImageFolder(folder)).map(chain).batch(8), replace=True)
        run_epoch(client, name, 0)
    exact_rates, reduced_rates, differences = [], [], []
    for epoch in range(1, runs + 1):
        exact, exact_rate = run_epoch(client, "exact", epoch)
        reduced, reduced_rate = run_epoch(client, "reduced", epoch)
        exact_rates.append(exact_rate)
        reduced_rates.append(reduced_rate)
        differences.append(np.abs(exact.astype(np.int16) - reduced))
    slow, fast = statistics.median(exact_rates), statistics.median(reduced_rates)
    moved = np.concatenate(differences)
    psnr = 10 * math.log10(255**2 / np.square(moved, dtype=np.float32).mean())
    return (
        f"| {label} | {slow:.1f} | {fast:.1f} | {fast / slow:.2f} | {moved.mean():.2f} "
        f"| {np.percentile(moved, 99):.0f} | {moved.max()} | {psnr:.1f} dB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs")
    parser.add_argument("--photos", type=int, default=96, help="how many to make")
    parser.add_argument("--tiles", type=int, default=4, help="originals along each side of one")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    files = sorted(options.data.rglob("*"))
    if not (originals := [file for file in files if file.suffix.lower() in (".jpg", ".jpeg")]):
        parser.error(f"{options.data} holds no JPEGs")
    pin_cores()
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(originals, folder := Path(scratch), options.photos, options.tiles)
        megabytes = statistics.mean(file.stat().st_size for file in folder.iterdir()) / 1e6
        print(f"{options.photos} photos of {megabytes:.1f} MB; differences are in levels of 255.\n")
        print("| Chain | Exact, images/s | Reduced | Ratio | Mean difference | 99% | Most | PSNR |")
        print("|---" * 8 + "|")
        with server(folder) as url:
            for label in CHAINS:
                print(compare(Client(url), label, folder, options.runs), flush=True)


if __name__ == "__main__":
    main()
