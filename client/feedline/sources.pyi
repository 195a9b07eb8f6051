"""The sources that a pipeline can read."""

# Written by client/make_stubs.py, which `make docs` runs.
# ruff: noqa: I001
from feedline._specs.sources.files import Arrays
from feedline._specs.sources.files import AudioFolder
from feedline._specs.sources.audio import AudioManifest
from feedline._specs.sources.composite import Balanced
from feedline._specs.sources.clips import Clips
from feedline._specs.sources.annotated import Coco
from feedline._specs.sources.composite import Concat
from feedline._specs.sources.columnar import Csv
from feedline._specs.sources.python import Dataset
from feedline._specs.sources.composite import Filter
from feedline._specs.sources.python import Generator
from feedline._specs.sources.files import ImageFolder
from feedline._specs.sources.columnar import Jsonl
from feedline._specs.sources.composite import Mix
from feedline._specs.sources.files import OFRecord
from feedline._specs.sources.packed import Packed
from feedline._specs.sources.files import Paired
from feedline._specs.sources.columnar import Parquet
from feedline._specs.source import Source
from feedline._specs.sources.composite import Split
from feedline._specs.sources.files import TFRecord
from feedline._specs.sources.files import Text
from feedline._specs.sources.packed import Tokens
from feedline._specs.sources.files import VideoFolder
from feedline._specs.sources.annotated import Voc
from feedline._specs.sources.columnar import WebDataset
from feedline._specs.sources.annotated import Yolo

__all__ = [
    "Arrays",
    "AudioFolder",
    "AudioManifest",
    "Balanced",
    "Clips",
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
    "Paired",
    "Parquet",
    "Source",
    "Split",
    "TFRecord",
    "Text",
    "Tokens",
    "VideoFolder",
    "Voc",
    "WebDataset",
    "Yolo",
]
