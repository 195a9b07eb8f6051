"""Trains a small 3D network on a random clip of each video, and tests it on three of each.

python examples/video/classify.py videos    # videos/train/<class>/*.mp4, and videos/val likewise
"""

import sys
from pathlib import Path

import torch
from torch import nn

import feedline
from feedline import Pipeline, ops, sources
from feedline.torch import TorchLoader

FRAMES, STRIDE, SIZE, EPOCHS = 8, 2, 32, 10
FLOATS = ops.ToTensor(), ops.Normalize(0.5, 0.25), ops.ToCthw()  # As Conv3d takes them.

folder = Path(sys.argv[1])
training = (
    Pipeline(sources.VideoFolder(folder / "train"))
    .map(ops.DecodeVideo(frames=FRAMES, stride=STRIDE))
    # Each draws once for a whole clip. Leave out the flip if your classes tell left from right.
    .map(ops.RandomResizedCrop(SIZE, scale=(0.4, 1)), ops.RandomHorizontalFlip(), *FLOATS)
    .shuffle()
    .batch(8, last="drop")
)
testing = (
    Pipeline(sources.VideoFolder(folder / "val"))
    .map(ops.DecodeVideo(frames=FRAMES, stride=STRIDE, clips=3))
    .map(ops.Resize(SIZE), ops.CenterCrop(SIZE), *FLOATS)
    .batch(8)
)


def network(classes):
    layers = []
    for channels in ((3, 16), (16, 32)):
        layers += nn.Conv3d(*channels, 3, stride=(1, 2, 2)), nn.GroupNorm(4, channels[1]), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, classes))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = network(sum(each.is_dir() for each in (folder / "train").iterdir())).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with TorchLoader(feedline.local(training), device) as loader:
    for epoch in range(EPOCHS):
        losses = []
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["video"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")

model.eval()
right = []
with TorchLoader(feedline.local(testing), device) as loader, torch.inference_mode():
    for batch in loader:
        clips = batch["video"]  # [videos, clips, channels, frames, height, width]
        scores = model(clips.flatten(0, 1)).softmax(1).unflatten(0, clips.shape[:2]).mean(1)
        right += (scores.argmax(1) == batch["label"]).tolist()
print(f"{sum(right)} of {len(right)} videos right")
