"""The sources that a pipeline can read."""

from feedline._specs.file_sources import Arrays, ImageFolder, OFRecord, Text, TFRecord
from feedline._specs.source import Source
from feedline._specs.user_code import Dataset, Generator

__all__ = [
    "Arrays",
    "Dataset",
    "Generator",
    "ImageFolder",
    "OFRecord",
    "Source",
    "TFRecord",
    "Text",
]
