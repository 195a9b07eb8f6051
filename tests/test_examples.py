import subprocess
import sys

import numpy as np

from support.data import PROJECT, encode, write


def test_the_nv12_example_finds_a_bright_spot(server, tmp_path, monkeypatch):
    image = np.zeros((416, 500, 3), np.uint8)
    image[30, 142] = 255
    write(tmp_path / "spot.png", encode(image, "PNG"))
    monkeypatch.setenv("FEEDLINE_URL", server.url)
    said = subprocess.check_output(
        [sys.executable, PROJECT / "examples/nv12_detector.py", tmp_path], text=True
    )
    assert said == "image 0: brightest at x=100, y=30\n"
