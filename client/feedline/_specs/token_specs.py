"""Sources."""

from feedline._specs.op import Op
from feedline._specs.source import Source


class Packed(Source, name="packed"):
    pass


class Tokenize(Op, name="tokenize"):
    pass
