"""What is known about a field before any sample is read."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from feedline._specs.field_spec import Role
from feedline._specs.values import Layout
from feedline_service.fields.kind import Kind, kind_named
from feedline_service.fields.sound import Sound

Shape = tuple[int | None, ...]
AnyLayout = Layout | Literal["cthw"]
CHANNEL_AXIS = {"cthw": -4, "chw": -3, "hwc": -1}
IGNORED_CLASS = 255
"""What a semantic mask is padded with."""
UNLEARNT = -100
"""The label of a token that is not learnt, which PyTorch's losses pass over."""


class SizedFile(bytes):
    """An image file whose annotations were drawn on a picture of this height and width."""

    size: tuple[int, int]

    @classmethod
    def of(cls, data: bytes | memoryview, height: int, width: int) -> "SizedFile":
        file = cls(data)
        file.size = (height, width)
        return file


@dataclass(frozen=True)
class Field:
    """None stands for what varies between samples, or is known only once user code has run."""

    kind: Kind | None
    dtype: str | None = None
    shape: Shape | None = ()
    layout: AnyLayout | None = None
    color: str | None = None
    """The decoder's mode, for ops that tell red from blue, or "palette" for indices into one."""
    role: Role | Literal["converted"] | None = None
    """What it is to the image `on` which it lies, and so how it moves with that image."""
    on: str | None = None
    """With no role, it marks labels from `lookup`, which become instances if that image moves."""
    flip_pairs: Sequence[Sequence[int]] | None = None
    members: Mapping[Any, "Field"] = dataclasses.field(default_factory=dict, compare=False)
    """Of a dict or a tuple, as far as they are known."""
    fill: int | None = None
    """What it is padded with, where any other value would be taken for data."""
    clip_axes: int = 0
    """How many more axes it has than an image: one for a clip's frames, and one for its clips."""
    sound: Sound | None = None

    @property
    def is_strings(self) -> bool:
        return bool(self.kind and self.kind.is_strings)

    @property
    def is_listed(self) -> bool:
        return bool(self.kind and self.kind.is_listed)

    @property
    def type_name(self) -> str:
        return self.dtype or str(self.kind or "unknown")

    @property
    def height_width_channels(self) -> Shape:
        sides = list(self.shape or (None,) * 4)
        channels = sides.pop(self.channel_axis)
        return *sides[-2:], channels

    @property
    def channel_axis(self) -> int:
        return CHANNEL_AXIS[self.layout or "hwc"]

    def size_of(self, image: Any) -> tuple[int, ...]:
        """The height and width of one of this field's values."""
        return tuple(
            image.shape[-2:] if self.channel_axis < -1 else image.shape[self.clip_axes :][:2]
        )

    def as_image(self, height_width_channels: Shape, layout: AnyLayout | None = None) -> "Field":
        (height, width, channels), layout = height_width_channels, layout or self.layout or "hwc"
        sides = [*(self.shape or (None,) * self.clip_axes)[: self.clip_axes], height, width]
        sides.insert(len(sides) + 1 + CHANNEL_AXIS[layout], channels)
        return replace(self, kind=kind_named("image"), shape=tuple(sides), layout=layout)

    def describe(self) -> dict[str, Any]:
        kind = self.role.replace("converted", "array") if self.role else str(self.kind or "unknown")
        shape = None if self.shape is None else list(self.shape)
        known = {"kind": kind, "dtype": self.dtype, "shape": shape, "layout": self.layout}
        if not (self.sound and (rate := self.sound.fixed_rate)):
            return known
        frames = {"sample_rate": rate, "hop": self.sound.hop, "time_axis": self.sound.time_axis}
        return known | ({"spectrogram": frames} if self.sound.hop else {"sample_rate": rate})

    def leaves(self, name: str) -> Iterator[tuple[str, "Field"]]:
        """Itself, or else its innermost members, with names such as `target.boxes`."""
        if not self.members:
            yield name, self
        for key, member in self.members.items():
            yield from member.leaves(f"{name}.{key}")

    def to_json(self) -> dict[str, Any]:
        entry = vars(self) | {"kind": self.kind and self.kind.name}
        del entry["members"]  # Which the first version of the index lacks, as it does a fill.
        if self.fill is None:
            del entry["fill"]
        if not self.clip_axes:
            del entry["clip_axes"]
        if entry.pop("sound") and self.sound:
            entry["sound"] = vars(self.sound)
        members = [[key, member.to_json()] for key, member in self.members.items()]
        return entry | {"members": members} if members else entry

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Field":
        return replace(
            cls(**entry),
            kind=entry["kind"] and kind_named(entry["kind"]),
            shape=None if entry["shape"] is None else tuple(entry["shape"]),
            sound=Sound(**entry["sound"]) if "sound" in entry else None,
            members={key: cls.from_json(member) for key, member in entry.get("members", ())},
        )


OPEN = Field(None, shape=None)


def common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(one if one == other else None for one, other in zip(first, second, strict=True))


Fields = dict[str, Field]
Sample = dict[str, Any]


def default_image(fields: Fields) -> str:
    """What an image op works on, unless it names a field. With no `image`, that is the one clip."""
    clips = [name for name, field in fields.items() if field.clip_axes]
    return clips[0] if len(clips) == 1 and "image" not in fields else "image"
