"""The ImageNet training recipe, to float32 batches in the trainer's hands: Feedline and peers."""

import argparse
import sys
from pathlib import Path

from harness import compare, image_set, in_own_process, pin_cores

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs, such as ImageNet's")
    parser.add_argument("--peers-python", required=True, help="an interpreter that has peers.txt")
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pin_cores()
    with image_set(arguments.data, arguments.images) as images:
        contenders = {
            title: in_own_process(python, "imagenet_loaders.py", name, images)
            for title, python, name in [
                ("Feedline", sys.executable, "feedline"),
                ("DALI on the CPU", arguments.peers_python, "dali"),
                ("PyTorch DataLoader, Pillow", arguments.peers_python, "pytorch"),
            ]
        }
        compare(contenders, arguments.rounds)
