"""Where the CPU goes for each image of the ImageNet training recipe."""

import argparse
from pathlib import Path

import psutil

from beyond import RECIPE
from feedline import Client
from harness import image_set, pin_cores, server

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs")
    pin_cores()
    with image_set(parser.parse_args().data, 2048) as images, server(images.parent) as url:
        Client(url).put("train", RECIPE)
        loader, trainer = Client(url).loader("train"), psutil.Process()
        sum(1 for _ in loader)
        (main,) = trainer.children()
        parts = {"Workers": main.children(), "Server": [main], "Trainer": [trainer]}

        def seconds() -> dict[str, float]:
            return {name: sum(sum(p.cpu_times()[:2]) for p in parts[name]) for name in parts}

        before, count = seconds(), sum(len(batch.ids) for _ in range(5) for batch in loader)
        for name, after in seconds().items():
            print(f"| {name} | {(after - before[name]) / count * 1e6:,.0f} µs |")
