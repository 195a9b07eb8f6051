"""Steps: the plain data that ops are lowered to, and the loop that runs them."""

import dataclasses
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from feedline._errors import SpecError
from feedline._specs.op import Op
from feedline._wire import finishing
from feedline._wire.finishing import FinishingStep
from feedline._wire.tensors import Array
from feedline_service.core.doubts import doubt
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import CHANNEL_AXIS, AnyLayout, Fields, Sample

StepT = TypeVar("StepT", bound="Step")
_FEW_CHANNELS = 16


@dataclass(frozen=True)
class Origin:
    """Where steps come from."""

    label: str = ""
    path: bytes = b""
    """The op's place in the spec as written, which keys its random draws."""
    op: Op | None = None
    inputs: list[Any] = dataclasses.field(default_factory=list)
    """The libraries, plugin versions and vocabularies of the chain up to the op's end."""


@dataclass(frozen=True)
class Step(ABC):
    """A piece of an op. The planner tells steps apart by their classes."""

    origin: Origin = dataclasses.field(default=Origin(), kw_only=True, repr=False)
    before: Fields = dataclasses.field(default_factory=dict, kw_only=True, repr=False)

    @abstractmethod
    def run(self, sample: Sample, rng: Rng) -> None:
        """Replaces a sample's values, and never writes into them."""

    @property
    @abstractmethod
    def touches(self) -> set[str]:
        """The fields whose values it reads or writes."""

    @property
    def needs(self) -> set[str]:
        """The fields that it cannot do without, even if it only measures them."""
        return self.touches

    @property
    def is_random(self) -> bool:
        """False promises that the same sample always gives the same result, which may be cached."""
        return False

    def recast(self, kind: type[StepT], **more: Any) -> StepT:
        """Another kind of step in this one's place, with the values that the two share."""
        shared = (each.name for each in dataclasses.fields(kind) if each.name not in more)
        return kind(**{name: getattr(self, name) for name in shared}, **more)

    def __str__(self) -> str:
        values = (getattr(self, each.name) for each in dataclasses.fields(self) if each.repr)
        return f"{type(self).__name__}({', '.join(map(_shown, values))})"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, Step):
        return str(value)
    return getattr(value, "__name__", None) or getattr(value, "name", None) or reprlib.repr(value)


def run_steps(steps: Iterable[Step], sample: Sample, rng: Rng) -> None:
    for step in steps:
        rng.enter(step.origin.path)
        try:
            step.run(sample, rng)
        except BadSampleError as error:
            error.op = error.op or step.origin.label
            raise


@dataclass(frozen=True)
class OnField(Step):
    field: str

    @property
    def touches(self) -> set[str]:
        return {self.field}


class DecodeFile(OnField):
    """Reads what it needs of a file, and so can be given one that was left where it is stored."""


class Postponing(Step):
    """Leaves its pixels or its sound unmade, so a later step pays for them."""


@dataclass(frozen=True)
class Map(OnField):
    """Turns a field's value into `function(value, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    def run(self, sample: Sample, rng: Rng) -> None:
        sample[self.field] = self.function(sample[self.field], *self.arguments)


@dataclass(frozen=True)
class AsImage(OnField):
    """Takes an array as an image, and gives it a channel axis if it has none."""

    layout: AnyLayout

    def run(self, sample: Sample, rng: Rng) -> None:
        values: Array = sample[self.field]
        if values.ndim not in (2, 3) or not values.size:
            hint = "; if it is a clip, declare its shape in the fields or outputs that make it"
            raise BadSampleError(
                f"an array of shape {list(values.shape)} is not an image{hint * (values.ndim > 3)}"
            )
        if values.ndim == 2:
            sample[self.field] = values[None] if self.layout == "chw" else values[..., None]
        elif self.layout == "hwc" and values.shape[0] in (1, 3) and values.shape[2] > 4:
            raise SpecError(
                f"{self.origin.label}: {self.field!r} has shape {list(values.shape)}, which looks "
                "channels-first; declare layout: chw in the fields or outputs that make it"
            )
        elif _looks_reversed(values.shape if self.layout == "hwc" else values.shape[::-1]):
            other = "chw" if self.layout == "hwc" else "hwc"
            doubt(
                f"{self.origin.label} takes {self.field!r} as {self.layout}, but its shape looks "
                f"like {other}; if it is, declare that layout in the fields or outputs that make it"
            )


@dataclass(frozen=True)
class AsClip(OnField):
    layout: AnyLayout
    clip_axes: int

    def run(self, sample: Sample, rng: Rng) -> None:
        shape = sample[self.field].shape
        has = f"{self.origin.label}: {self.field!r} has shape {list(shape)}"
        if len(shape) != 3 + self.clip_axes:
            raise SpecError(f"{has}, but was a clip; declare its shape in the outputs that make it")
        if 0 in shape:
            raise BadSampleError(f"a clip of shape {list(shape)} is empty")
        if shape[CHANNEL_AXIS[self.layout]] > _FEW_CHANNELS or (
            self.layout == "hwc" and shape[-3] in (1, 3) and shape[-1] > 4
        ):
            raise SpecError(
                f"{has}, whose frames do not look like {self.layout}; put its frames first, and "
                "declare their layout in the fields or outputs that make it"
            )


def _looks_reversed(shape: tuple[int, ...]) -> bool:
    """For a shape that should end with its channels. A square patch may have any number."""
    return shape[0] != shape[1] and shape[0] <= _FEW_CHANNELS < shape[2]


@dataclass(frozen=True)
class Transpose(OnField):
    layout: AnyLayout

    def run(self, sample: Sample, rng: Rng) -> None:
        axes = list(range((image := sample[self.field]).ndim))
        channels = axes.pop(self.before[self.field].channel_axis)
        axes.insert(image.ndim + CHANNEL_AXIS[self.layout], channels)
        sample[self.field] = image.transpose(axes)


@dataclass(frozen=True)
class Arithmetic(OnField):
    """Work that a client can do too, as a finishing step."""

    finish: FinishingStep

    def run(self, sample: Sample, rng: Rng) -> None:
        sample[self.field] = finishing.finish_values(sample[self.field], [self.finish])

    def stand_ins(self) -> list[Step]:
        """What a worker must still do, once this is left to the client."""
        return []


class Rearrange(Step):
    """Drops or renames whichever of its fields are there."""

    @property
    def needs(self) -> set[str]:
        return set()


@dataclass(frozen=True)
class Drop(Rearrange):
    fields: tuple[str, ...]

    @property
    def touches(self) -> set[str]:
        return set(self.fields)

    def run(self, sample: Sample, rng: Rng) -> None:
        for name in self.fields:
            sample.pop(name, None)


@dataclass(frozen=True)
class Rename(Rearrange):
    former_names: Mapping[str, str]
    """By their new ones."""

    @property
    def touches(self) -> set[str]:
        return {*self.former_names, *self.former_names.values()}

    def run(self, sample: Sample, rng: Rng) -> None:
        names = self.former_names.items()
        sample.update({new: sample.pop(old) for new, old in names if old in sample})
