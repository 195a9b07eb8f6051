"""Numbers as captions give them."""

from feedline._wire.tensors import Array


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


def rounded(seconds: float) -> str:
    return f"{seconds:,.2f}".rstrip("0").rstrip(".")


def span(values: Array) -> str:
    return f"{float(values.min()):.4g} to {float(values.max()):.4g}"
