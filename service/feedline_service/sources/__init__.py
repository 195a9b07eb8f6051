"""One reader for each source. Importing a module registers its reader."""

from feedline_service.sources import image_folder

__all__ = ["image_folder"]
