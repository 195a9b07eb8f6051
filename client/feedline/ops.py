"""The ops that a pipeline's chain is made of."""

from feedline._specs.color_ops import ColorJitter, RandomLighting, ToNv12
from feedline._specs.flow_ops import Compose, Constant, RandomApply, RandomChoice, Rename, Select
from feedline._specs.image_ops import (
    CenterCrop,
    CropMirrorNormalize,
    Decode,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomPerspective,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline._specs.op import Op
from feedline._specs.tensor_ops import Cast, HwcToChw, Normalize, ToTensor
from feedline._specs.text_ops import Lookup, PadEnd, Split, Vocabulary
from feedline._specs.user_code import Function

__all__ = [
    "Cast",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Constant",
    "CropMirrorNormalize",
    "Decode",
    "Function",
    "HwcToChw",
    "Lookup",
    "Normalize",
    "Op",
    "Pad",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomLighting",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Rename",
    "Resize",
    "Select",
    "Split",
    "ToNv12",
    "ToTensor",
    "Vocabulary",
]
