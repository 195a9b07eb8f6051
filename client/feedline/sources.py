"""The sources that a pipeline can read."""

from feedline._specs.annotated_sources import Coco, Voc
from feedline._specs.composite_sources import Balanced, Concat, Filter, Mix, Split
from feedline._specs.dataset_sources import Csv, Jsonl, Parquet, WebDataset
from feedline._specs.file_sources import Arrays, ImageFolder, OFRecord, Text, TFRecord
from feedline._specs.source import Source
from feedline._specs.token_specs import Packed
from feedline._specs.user_code import Dataset, Generator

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
