"""The sources that a pipeline can read."""

from feedline._specs.file_sources import ImageFolder
from feedline._specs.source import Source

__all__ = ["ImageFolder", "Source"]
