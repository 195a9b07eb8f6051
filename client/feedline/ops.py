"""The ops that a pipeline's chain is made of."""

from feedline._specs.built_in import exported as _exported
from feedline._specs.op import Op
from feedline._specs.ops.text import Vocabulary

globals().update(_found := _exported("ops", Op, Vocabulary))
__all__ = sorted(_found)
