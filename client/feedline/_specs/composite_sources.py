"""Sources."""

from feedline._specs.source import Source


class Mix(Source, name="mix"):
    pass


class Concat(Source, name="concat"):
    pass


class Filter(Source, name="filter"):
    pass


class Split(Source, name="split"):
    pass


class Balanced(Source, name="balanced"):
    pass
