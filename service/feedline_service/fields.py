"""What is known about a field before any sample is read."""

from dataclasses import dataclass
from typing import Any, Literal

from feedline._specs.values import Layout

Kind = Literal["bytes", "text", "array", "image"]
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Field:
    """None stands for what varies between samples, or is known only at run time.

    A sample holds `bytes` or `str` for the first two kinds (a list of them if the shape has an
    axis), and a NumPy array for the others. An image always has three axes.
    """

    kind: Kind
    dtype: str | None = None
    shape: Shape | None = ()
    layout: Layout | None = None

    @property
    def is_strings(self) -> bool:
        return self.kind in ("bytes", "text")

    @property
    def height_width_channels(self) -> Shape:
        first, second, third = self.shape or (None, None, None)
        return (second, third, first) if self.layout == "chw" else (first, second, third)

    @classmethod
    def image(
        cls, dtype: str | None, height_width_channels: Shape, layout: Layout | None
    ) -> "Field":
        height, width, channels = height_width_channels
        if layout == "chw":
            return cls("image", dtype, (channels, height, width), "chw")
        return cls("image", dtype, (height, width, channels), "hwc")

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Field":
        shape = None if entry["shape"] is None else tuple(entry["shape"])
        return cls(entry["kind"], entry["dtype"], shape, entry["layout"])


Fields = dict[str, Field]
Sample = dict[str, Any]
