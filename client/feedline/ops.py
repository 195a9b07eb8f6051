"""The ops that a pipeline's chain is made of."""

from feedline._specs.op import Op
from feedline._specs.ops.augment import (
    RandAugment,
    RandomAffine,
    RandomErasing,
    RandomPerspective,
    RandomRotation,
    TrivialAugmentWide,
)
from feedline._specs.ops.color import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomGrayscale,
    RandomLighting,
    RandomSolarize,
    ToNv12,
)
from feedline._specs.ops.detection import (
    ConvertBoxes,
    ImageInfo,
    RandomIoUCrop,
    RandomShortestSize,
    ScaleJitter,
)
from feedline._specs.ops.flow import (
    Compose,
    Constant,
    RandomApply,
    RandomChoice,
    Rename,
    Select,
    Views,
)
from feedline._specs.ops.image import (
    CenterCrop,
    CropMirrorNormalize,
    Decode,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline._specs.ops.python import Function
from feedline._specs.ops.tensor import Cast, HwcToChw, Normalize, ToTensor
from feedline._specs.ops.text import Lookup, PadEnd, Split, Tokenize, Vocabulary

__all__ = [
    "Cast",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Constant",
    "ConvertBoxes",
    "CropMirrorNormalize",
    "Decode",
    "Function",
    "GaussianBlur",
    "Grayscale",
    "HwcToChw",
    "ImageInfo",
    "Lookup",
    "Normalize",
    "Op",
    "Pad",
    "PadEnd",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Rename",
    "Resize",
    "ScaleJitter",
    "Select",
    "Split",
    "ToNv12",
    "ToTensor",
    "Tokenize",
    "TrivialAugmentWide",
    "Views",
    "Vocabulary",
]
