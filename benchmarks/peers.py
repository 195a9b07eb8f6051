"""A heavier recipe than those of targets.py: Feedline against PyTorch's DataLoader."""

import argparse
import sys
from pathlib import Path

from harness import coco_set, compare, image_set, in_own_process, pin_cores

PEERS = {"pytorch": "PyTorch DataLoader, v2 on Pillow", "tensors": "The same on tensors"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=["randaugment", "coco"])
    parser.add_argument(
        "data", type=Path, help="a folder of ImageNet's JPEGs, or COCO's top folder"
    )
    parser.add_argument("--peers-python", required=True, help="an interpreter that has peers.txt")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    recipe = arguments.recipe
    pin_cores()
    with (
        coco_set(arguments.data, 128)
        if recipe == "coco"
        else image_set(arguments.data, 2048) as data
    ):
        contenders = {
            "Feedline": in_own_process(sys.executable, "loaders.py", "feedline", recipe, data)
        }
        for name, title in PEERS.items():
            contenders[title] = in_own_process(
                arguments.peers_python, "loaders.py", name, recipe, data
            )
        compare(contenders, arguments.rounds)
