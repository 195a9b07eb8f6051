"""One reader for each source. Importing a module registers its reader."""

from feedline_service.sources import arrays, coco, image_folder, records, text, user, voc
from feedline_service.sources.reader import open_source, scan_source

__all__ = [
    "arrays",
    "coco",
    "image_folder",
    "open_source",
    "records",
    "scan_source",
    "text",
    "user",
    "voc",
]
