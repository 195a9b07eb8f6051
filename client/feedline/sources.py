"""The sources that a pipeline can read."""

from feedline._specs.built_in import exported as _exported
from feedline._specs.source import Source

globals().update(_found := _exported("sources", Source))
__all__ = sorted(_found)
