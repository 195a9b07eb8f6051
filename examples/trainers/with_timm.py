"""Prints a pretrained model's class for each image of a folder, preprocessed as it asks.

python examples/trainers/with_timm.py imagenet/val
"""

import sys

import timm
import torch

import feedline
from feedline import Pipeline, ops, sources
from feedline.torch import TorchLoader

device = "cuda" if torch.cuda.is_available() else "cpu"
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
wants = timm.data.resolve_model_data_config(model)
side = wants["input_size"][-1]
pipeline = (
    Pipeline(sources.ImageFolder(sys.argv[1]))
    .map(ops.Decode(orientation="ignore"))  # As Pillow does, on which the model was trained.
    .map(ops.Resize(int(side / wants["crop_pct"]), interpolation=wants["interpolation"]))
    .map(ops.CenterCrop(side), ops.ToTensor(), ops.Normalize(wants["mean"], wants["std"]))
    .batch(25)
)

with TorchLoader(feedline.local(pipeline), device) as loader, torch.inference_mode():
    for batch in loader:
        classes = model(batch["image"]).argmax(1)
        for sample, best in zip(batch.ids.tolist(), classes.tolist(), strict=True):
            print(sample, best)
