"""The ops that a pipeline's chain is made of."""

from feedline._specs.image_ops import (
    CenterCrop,
    CropMirrorNormalize,
    Decode,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from feedline._specs.op import Op
from feedline._specs.tensor_ops import Cast, HwcToChw, Normalize, ToTensor

__all__ = [
    "Cast",
    "CenterCrop",
    "CropMirrorNormalize",
    "Decode",
    "HwcToChw",
    "Normalize",
    "Op",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ToTensor",
]
