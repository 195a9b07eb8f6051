"""The ops that a pipeline's chain is made of."""

# Written by client/make_stubs.py, which `make docs` runs.
# ruff: noqa: I001
from feedline._specs.ops.tensor import Cast
from feedline._specs.ops.image import CenterCrop
from feedline._specs.ops.chat import Chat
from feedline._specs.ops.color import ColorJitter
from feedline._specs.ops.flow import Compose
from feedline._specs.ops.flow import Constant
from feedline._specs.ops.detection import ConvertBoxes
from feedline._specs.ops.audio import CropAudio
from feedline._specs.ops.image import CropMirrorNormalize
from feedline._specs.ops.image import Decode
from feedline._specs.ops.audio import DecodeAudio
from feedline._specs.ops.video import DecodeVideo
from feedline._specs.ops.spectra import Fbank
from feedline._specs.ops.python import Function
from feedline._specs.ops.color import GaussianBlur
from feedline._specs.ops.color import Grayscale
from feedline._specs.ops.tensor import HwcToChw
from feedline._specs.ops.detection import ImageInfo
from feedline._specs.ops.spectra import LogMel
from feedline._specs.ops.text import Lookup
from feedline._specs.ops.audio import MixNoise
from feedline._specs.ops.labels import MultiHot
from feedline._specs.ops.tensor import Normalize
from feedline._specs.op import Op
from feedline._specs.ops.image import Pad
from feedline._specs.ops.text import PadEnd
from feedline._specs.ops.augment import RandAugment
from feedline._specs.ops.augment import RandomAffine
from feedline._specs.ops.flow import RandomApply
from feedline._specs.ops.flow import RandomChoice
from feedline._specs.ops.image import RandomCrop
from feedline._specs.ops.augment import RandomErasing
from feedline._specs.ops.audio import RandomGain
from feedline._specs.ops.color import RandomGrayscale
from feedline._specs.ops.image import RandomHorizontalFlip
from feedline._specs.ops.detection import RandomIoUCrop
from feedline._specs.ops.color import RandomLighting
from feedline._specs.ops.augment import RandomPerspective
from feedline._specs.ops.image import RandomResizedCrop
from feedline._specs.ops.augment import RandomRotation
from feedline._specs.ops.detection import RandomShortestSize
from feedline._specs.ops.color import RandomSolarize
from feedline._specs.ops.audio import RandomSpeed
from feedline._specs.ops.image import RandomVerticalFlip
from feedline._specs.ops.flow import Rename
from feedline._specs.ops.image import Resize
from feedline._specs.ops.detection import ScaleJitter
from feedline._specs.ops.flow import Select
from feedline._specs.ops.spectra import SpecAugment
from feedline._specs.ops.text import Split
from feedline._specs.ops.video import ToCthw
from feedline._specs.ops.color import ToNv12
from feedline._specs.ops.tensor import ToTensor
from feedline._specs.ops.text import Tokenize
from feedline._specs.ops.augment import TrivialAugmentWide
from feedline._specs.ops.flow import Views
from feedline._specs.ops.text import Vocabulary

__all__ = [
    "Cast",
    "CenterCrop",
    "Chat",
    "ColorJitter",
    "Compose",
    "Constant",
    "ConvertBoxes",
    "CropAudio",
    "CropMirrorNormalize",
    "Decode",
    "DecodeAudio",
    "DecodeVideo",
    "Fbank",
    "Function",
    "GaussianBlur",
    "Grayscale",
    "HwcToChw",
    "ImageInfo",
    "LogMel",
    "Lookup",
    "MixNoise",
    "MultiHot",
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
    "RandomGain",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomSpeed",
    "RandomVerticalFlip",
    "Rename",
    "Resize",
    "ScaleJitter",
    "Select",
    "SpecAugment",
    "Split",
    "ToCthw",
    "ToNv12",
    "ToTensor",
    "Tokenize",
    "TrivialAugmentWide",
    "Views",
    "Vocabulary",
]
