"""SpecAugment's masks, over features that have an axis of bands and one of time."""

import dataclasses
import math
from dataclasses import dataclass, replace

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample, Shape
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.fields.padding import check_fill
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.steps import OnField

_MAKE_FEATURES = "put log_mel or fbank before this op"


@kernel(ops.SpecAugment)
def spec_augment(op: ops.SpecAugment, chain: Chain) -> None:
    name, field = op.field, chain.field(op.field)
    if field.kind is BYTES or (field.kind and field.kind.only_for):
        raise SpecError(f"{name!r} is still a file; decode it, and {_MAKE_FEATURES}")
    field = chain.numbers(name)
    axis: int | None = op.time_axis if op.time_axis is None else op.time_axis % 2 - 2
    if sound := field.sound:
        if not sound.hop and not (axis and field.shape is None):
            own = ", or give time_axis if your own op makes features" * (field.shape is None)
            raise SpecError(f"{name!r} is a waveform; {_MAKE_FEATURES}{own}")
        if axis and field.shape is None:  # Users' code may have moved the axes.
            sound = replace(sound, time_axis=axis if sound.hop else -1, bands=0)
        elif axis not in (None, sound.time_axis):
            raise SpecError(f"{name!r} has time on axis {sound.time_axis}; leave time_axis out")
        axis = axis or sound.time_axis
    # Only an axis that is counted from the end says where time is when channels come first.
    has_channels = (axis if op.time_axis is None else op.time_axis) in (-1, -2)
    if complaint := _unless_features(field.dtype, field.shape, has_channels):
        raise SpecError(f"{name!r} {complaint}")
    if axis is None:
        chain.notes.warnings.append(
            f"{chain.origin.label} takes {name!r} to be [bands, frames]; give it time_axis: 1 if "
            "that is so, or 0 for [frames, bands]"
        )
    if op.fill != "mean":
        check_fill(op.fill, field.dtype or "float32", name)
    step = MaskFeatures(name, op, axis or -1, has_channels, sound.bands if sound else 0)
    chain.add(step, {name: replace(field, sound=sound)})


def _unless_features(dtype: str | None, shape: Shape | None, has_channels: bool) -> str | None:
    """What is None is not known yet, and passes."""
    if dtype and not dtype.startswith("float"):
        return f"is {dtype}, but features are floats"
    if shape is None or len(shape) == 2 or (len(shape) == 3 and has_channels):
        return None
    fix = "with channels first, give time_axis: -1 or -2" if len(shape) == 3 else _MAKE_FEATURES
    return f"has shape {list(shape)}, but features have two axes; {fix}"


@dataclass(frozen=True)
class MaskFeatures(OnField):
    """All channels get the same masks."""

    op: ops.SpecAugment = dataclasses.field(repr=False)
    time_axis: int
    has_channels: bool = dataclasses.field(repr=False)
    bands: int = dataclasses.field(repr=False)

    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        op, features = self.op, np.array(sample[self.field], order="C")
        if complaint := _unless_features(features.dtype.name, features.shape, self.has_channels):
            raise SpecError(f"{self.origin.label}: {self.field!r} {complaint}")
        if not features.size:
            raise BadSampleError("the features are empty")
        if not math.isfinite(fill := _mean(features) if op.fill == "mean" else op.fill):
            raise BadSampleError("the features hold NaN or infinity, so they have no mean")
        rows = features.swapaxes(self.time_axis, -1)
        bands, frames = rows.shape[-2:]
        if self.bands not in (0, bands):
            raise SpecError(
                f"{self.origin.label}: {self.field!r} had {self.bands} bands, but now has shape "
                f"{list(features.shape)}; say where time is with time_axis"
            )
        widest = round(bands / 3) if op.frequency_width is None else op.frequency_width
        for _ in range(op.frequency_masks):
            rows[..., _draw_run(bands, min(widest, bands), rng), :] = fill
        longest = min(op.time_width, int(round(frames * op.time_share, 6)))
        for _ in range(op.time_masks):
            rows[..., _draw_run(frames, longest, rng)] = fill
        sample[self.field] = features


def _draw_run(count: int, longest: int, rng: Rng) -> slice:
    length = rng.below(longest + 1)
    first = rng.below(count - length + 1)
    return slice(first, first + length)


def _mean(features: Array) -> float:
    """By folding in half, since NumPy does not promise the order in which it sums."""
    values, total = features.ravel(), 0.0
    with np.errstate(all="ignore"):
        while half := len(values) // 2:
            total += float(values[-1]) if len(values) % 2 else 0
            values = np.add(values[:half], values[half : 2 * half], dtype=np.float64)
    return (total + float(values[0])) / features.size
