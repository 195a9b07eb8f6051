"""The sources that a pipeline can read."""

from feedline._specs.source import Source
from feedline._specs.sources.annotated import Coco, Voc
from feedline._specs.sources.columnar import Csv, Jsonl, Parquet, WebDataset
from feedline._specs.sources.composite import Balanced, Concat, Filter, Mix, Split
from feedline._specs.sources.files import Arrays, ImageFolder, OFRecord, Text, TFRecord
from feedline._specs.sources.packed import Packed
from feedline._specs.sources.python import Dataset, Generator

__all__ = [
    "Arrays",
    "Balanced",
    "Coco",
    "Concat",
    "Csv",
    "Dataset",
    "Filter",
    "Generator",
    "ImageFolder",
    "Jsonl",
    "Mix",
    "OFRecord",
    "Packed",
    "Parquet",
    "Source",
    "Split",
    "TFRecord",
    "Text",
    "Voc",
    "WebDataset",
]
