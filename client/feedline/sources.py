"""The sources that a pipeline can read."""

from feedline._specs.annotated_sources import Coco, Voc
from feedline._specs.file_sources import Arrays, ImageFolder, OFRecord, Text, TFRecord
from feedline._specs.source import Source
from feedline._specs.user_code import Dataset, Generator

__all__ = [
    "Arrays",
    "Coco",
    "Dataset",
    "Generator",
    "ImageFolder",
    "OFRecord",
    "Source",
    "TFRecord",
    "Text",
    "Voc",
]
