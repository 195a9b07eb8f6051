"""One reader for each source. Importing a module registers its reader."""

from feedline_service.sources import (
    arrays,
    coco,
    composite,
    image_folder,
    jsonl,
    manifests,
    packed,
    parquet,
    records,
    text,
    user,
    voc,
    webdataset,
)
from feedline_service.sources.reader import open_source, scan_source

__all__ = [
    "arrays",
    "coco",
    "composite",
    "image_folder",
    "jsonl",
    "manifests",
    "open_source",
    "packed",
    "parquet",
    "records",
    "scan_source",
    "text",
    "user",
    "voc",
    "webdataset",
]
