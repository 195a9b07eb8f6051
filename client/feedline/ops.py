"""The ops that a pipeline's chain is made of."""

from feedline._specs.augment_ops import (
    RandAugment,
    RandomAffine,
    RandomErasing,
    RandomPerspective,
    RandomRotation,
    TrivialAugmentWide,
)
from feedline._specs.color_ops import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomGrayscale,
    RandomLighting,
    RandomSolarize,
    ToNv12,
)
from feedline._specs.detection_ops import (
    ConvertBoxes,
    ImageInfo,
    RandomIoUCrop,
    RandomShortestSize,
    ScaleJitter,
)
from feedline._specs.flow_ops import (
    Compose,
    Constant,
    RandomApply,
    RandomChoice,
    Rename,
    Select,
    Views,
)
from feedline._specs.image_ops import (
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
from feedline._specs.op import Op
from feedline._specs.tensor_ops import Cast, HwcToChw, Normalize, ToTensor
from feedline._specs.text_ops import Lookup, PadEnd, Split, Vocabulary
from feedline._specs.token_specs import Tokenize
from feedline._specs.user_code import Function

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
