"""Random erasing. A plain fill can be left to the client, so that it need not end uint8's run."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.values import fixed
from feedline._wire.batch_steps import window_of
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Sample
from feedline_service.fields.padding import check_fill
from feedline_service.media.images.orientation import Window
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.steps import Arithmetic, OnField, Step

_TRIES = 10


@kernel(ops.RandomErasing)
def random_erasing(op: ops.RandomErasing, chain: Chain) -> None:
    name, field = op.field, chain.image(op.field)
    axis, channels = field.channel_axis, field.height_width_channels[2]
    fill = None if op.value == "random" else fixed(op.value)
    if fill is None and field.dtype and not field.dtype.startswith("float"):
        raise SpecError("value: random is unit noise, so put this op after normalize")
    if fill and channels and len(fill) not in (1, channels):
        raise SpecError(f"value has {len(fill)} numbers for {channels} channel(s)")
    for value in fill or ():
        check_fill(value, field.dtype or "float32", name)
    if fill is None:
        chain.notes.implementations.add(f"numpy {np.__version__}")
        chain.add(Erase(name), {name: field})
    else:
        drawn = f"feedline.drawn.{chain.origin.path.decode()}"
        finish = {"op": "erase", "fill": fill, "axis": axis, "drawn": drawn}
        chain.add(EraseWithFill(name, finish), {name: field})


class Erase(OnField):
    @property
    def is_random(self) -> bool:
        return True

    def run(self, sample: Sample, rng: Rng) -> None:
        if (window := self._draw(sample, rng)).height:
            sample[self.field] = image = np.array(sample[self.field])
            erased = window_of(image, window, self.before[self.field].channel_axis)
            erased[...] = self._fill(erased.shape[-3:], rng)

    def _draw(self, sample: Sample, rng: Rng) -> Window:
        rows, columns = self.before[self.field].size_of(sample[self.field])
        return _draw_window(cast(ops.RandomErasing, self.origin.op), rows, columns, rng)

    def _fill(self, shape: tuple[int, ...], rng: Rng) -> Any:
        return np.random.default_rng(rng.bits()).standard_normal(shape)


@dataclass(frozen=True)
class EraseWithFill(Erase, Arithmetic):
    def _fill(self, shape: tuple[int, ...], rng: Rng) -> Any:
        return self.finish["fill"]

    def stand_ins(self) -> list[Step]:
        return [self.recast(DrawErasure, drawn=self.finish["drawn"])]


@dataclass(frozen=True)
class DrawErasure(Erase):
    drawn: str
    """Where in the sample it keeps the window for the client."""

    def run(self, sample: Sample, rng: Rng) -> None:
        sample[self.drawn] = np.array(self._draw(sample, rng))


def _draw_window(op: ops.RandomErasing, rows: int, columns: int, rng: Rng) -> Window:
    for _ in range(_TRIES if rng.chance(op.p) else 0):
        area, aspect = rows * columns * rng.uniform(*op.scale), rng.log_uniform(*op.ratio)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if height < rows and width < columns:
            return Window(
                rng.below(rows - height + 1), rng.below(columns - width + 1), height, width
            )
    return Window(0, 0, 0, 0)
