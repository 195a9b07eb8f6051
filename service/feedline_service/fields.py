"""What is known about a field before any sample is read."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from feedline._specs.values import Layout

Kind = Literal["bytes", "text", "array", "image"]
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Field:
    """None stands for what varies between samples, or is known only once user code has run.

    A sample holds `bytes` or `str` for the first two kinds (a list of them if the shape has an
    axis), and a NumPy array for the others. An image always has three axes.
    """

    kind: Kind | None
    dtype: str | None = None
    shape: Shape | None = ()
    layout: Layout | None = None
    color: str | None = None
    """The decoder's mode, for ops that tell red from blue."""

    @property
    def is_strings(self) -> bool:
        return self.kind in ("bytes", "text")

    @property
    def height_width_channels(self) -> Shape:
        first, second, third = self.shape or (None, None, None)
        return (second, third, first) if self.layout == "chw" else (first, second, third)

    def as_image(self, height_width_channels: Shape, layout: Layout | None = None) -> "Field":
        (height, width, channels), layout = height_width_channels, layout or self.layout or "hwc"
        shape = (channels, height, width) if layout == "chw" else (height, width, channels)
        return replace(self, kind="image", shape=shape, layout=layout)

    def describe(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return {
            "kind": self.kind or "unknown",
            "dtype": self.dtype,
            "shape": shape,
            "layout": self.layout,
        }

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Field":
        shape = None if entry["shape"] is None else tuple(entry["shape"])
        return replace(cls(**entry), shape=shape)


def common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(one if one == other else None for one, other in zip(first, second, strict=True))


Fields = dict[str, Field]
Sample = dict[str, Any]
