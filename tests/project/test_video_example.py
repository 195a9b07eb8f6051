"""Runs examples/video on videos whose class only their motion tells."""

import re

import av
import numpy as np
import pytest

from support.data import PROJECT
from support.tiers import library
from support.trainers import output_of, trainers_in
from support.videos import X264, decoded

pytestmark = pytest.mark.full

library("torch")
SIDE, FRAMES, WAVE = 48, 30, 24
# Rows a frame, in the labels' order. A horizontal flip changes none of them.
SPEEDS = {"falling": 2, "rising": -2, "still": 0}
# A network would learn as well from clips that all ran backwards, so it is then shown PyAV's.
THEN_PLAIN_CLIPS = """
import runpy, sys, numpy, torch
sys.argv = sys.argv[1:]
model = runpy.run_path(sys.argv[0])["model"]
print(model(torch.from_numpy(numpy.load("plain.npy"))).argmax(1).tolist())
"""


def write_waves(path, speed, rng):
    """Their phases are random, so that no one frame says anything of the class."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows, columns = np.mgrid[:SIDE, :SIDE, :1][:2]
    slants, phases = rng.uniform(-0.7, 0.7, 3), rng.uniform(0, WAVE, 3)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, X264)
        stream.height, stream.width, stream.codec_context.thread_count = SIDE, SIDE, 1
        for n in range(FRAMES):
            places = rows - speed * n + slants * columns + phases
            scene = (128 + 100 * np.sin(2 * np.pi * places / WAVE)).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene)))
        container.mux(stream.encode())


def test_the_video_example_learns_which_way_things_move(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 5)):
        for name, speed in SPEEDS.items():
            for number in range(count):
                write_waves(tmp_path / split / name / f"{number}.mp4", speed, rng)
    plain = [decoded(tmp_path / "val" / name / "0.mp4")[:16:2, :32, :32] for name in SPEEDS]
    np.save(tmp_path / "plain.npy", (np.float32(plain).transpose(0, 4, 1, 2, 3) / 255 - 0.5) / 0.25)

    with trainers_in(tmp_path) as start:
        example = PROJECT / "examples/video/classify.py"
        said = output_of(start("-c", THEN_PLAIN_CLIPS, example, tmp_path))

    losses = [float(each) for each in re.findall(r"loss (\S+)", said)]
    assert losses[-1] < 0.25  # Shuffled frames get to 0.46, and a crop for each frame to 0.86.
    assert said.splitlines()[-2:] == ["15 of 15 videos right", "[0, 1, 2]"]
