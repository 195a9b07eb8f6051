"""How `collate: pad` treats each field."""

from dataclasses import dataclass, replace

import numpy as np

from feedline._errors import SpecError
from feedline._specs.batch import BatchSpec
from feedline._specs.explain import misplaced, suggest
from feedline._wire.tensors import Array
from feedline_service.fields.field import IGNORED_CLASS, Field, Fields, Shape


@dataclass(frozen=True)
class Padding:
    field: Field
    fill: float
    multiple: int | tuple[int, ...]
    fixed: Shape | None

    def shape(self, largest: list[int]) -> list[int]:
        """The padded shape of a batch whose largest sides are these. A fixed side may be less."""
        multiples = self.multiple
        if isinstance(multiples, int):
            multiples = tuple(
                multiples if rounds else 1 for rounds in self._open_axes(len(largest))
            )
        fixed = self.fixed or (None,) * len(largest)
        if not len(largest) == len(multiples) == len(fixed):
            raise SpecError(
                f"pad_to and pad_to_multiple need one entry for each of {len(largest)} axes"
            )
        return [
            -(-side // multiple) * multiple if chosen is None else chosen
            for side, multiple, chosen in zip(largest, multiples, fixed, strict=True)
        ]

    def sides(self, lengths: Array, axis: int = 0) -> list[int]:
        """What each length of an axis is padded to, in a batch with none longer."""
        axes = len(self.field.shape or self.fixed or ()) or max(-axis, 1)
        return [self.shape([length] * axes)[axis] for length in lengths.tolist()]

    def _open_axes(self, count: int) -> list[bool]:
        if self.field.role in ("mask", "masks"):
            return [axis >= count - 2 for axis in range(count)]
        if self.field.layout and count == 3 + self.field.clip_axes:
            sides = (-3, -2) if self.field.layout == "hwc" else (-2, -1)
            return [axis in sides for axis in range(-count, 0)]
        return [side is None for side in self.field.shape or (None,) * count]


def plan_padding(batch: BatchSpec, fields: Fields) -> dict[str, Padding]:
    """Nothing, unless the batch is padded."""
    fields = dict(leaf for name, field in fields.items() for leaf in field.leaves(name))
    paddings = {
        name: Padding(field, IGNORED_CLASS if field.role == "mask" else field.fill or 0, 1, None)
        for name, field in fields.items()
        if batch.collate == "pad" and not field.is_listed
    }
    plain = [name for name in paddings if not fields[name].role]
    pictures = [n for n in paddings if fields[n].layout or fields[n].role in ("mask", "masks")]
    for key, aspect, meant_by_a_number in (
        ("pad_value", "fill", [name for name in plain if fields[name].fill is None]),
        ("pad_to_multiple", "multiple", pictures or plain),
        ("pad_to", "fixed", []),
    ):
        setting = getattr(batch, key)
        by_name = (
            setting if isinstance(setting, dict) else dict.fromkeys(meant_by_a_number, setting)
        )
        for name, value in by_name.items():
            if name not in paddings:
                reason = f"there is no array field {name!r}; {suggest(name, paddings)}"
                raise misplaced(reason, ("batch", key))
            paddings[name] = replace(paddings[name], **{aspect: value})
    for name, padding in paddings.items():
        try:
            if padding.field.shape is not None:
                padding.shape([1] * len(padding.field.shape))
            if padding.field.dtype and padding.field.shape != ():
                check_fill(padding.fill, padding.field.dtype, name)
        except SpecError as error:
            raise misplaced(f"{name}: {error}", ("batch",)) from None
    return paddings


def check_fill(fill: float, dtype: str, name: str) -> None:
    if dtype.startswith("float"):
        return
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if fill != int(fill) or not low <= fill <= high:
        raise SpecError(f"{name} is {dtype}, which cannot hold the fill {fill:g}")
