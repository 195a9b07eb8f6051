"""Random erasing. A plain fill can be left to the client, so that it need not end uint8's run."""

import math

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
from feedline_service.transforms.kernels.tensor import CHANNEL_AXIS

_TRIES = 10


@kernel(ops.RandomErasing)
def random_erasing(op: ops.RandomErasing, chain: Chain) -> None:
    name, field = op.field, chain.image(op.field)
    axis, channels = CHANNEL_AXIS[field.layout or "hwc"], field.height_width_channels[2]
    fill = None if op.value == "random" else fixed(op.value)
    if fill is None and field.dtype and not field.dtype.startswith("float"):
        raise SpecError("value: random is unit noise, so put this op after normalize")
    if fill and channels and len(fill) not in (1, channels):
        raise SpecError(f"value has {len(fill)} numbers for {channels} channel(s)")
    for value in fill or ():
        check_fill(value, field.dtype or "float32", name)
    drawn = f"feedline.drawn.{chain.path}"

    def draw(sample: Sample, rng: Rng) -> Window:
        shape = sample[name].shape
        return _draw_window(op, *(shape[1:] if field.layout == "chw" else shape[:2]), rng=rng)

    def run(sample: Sample, rng: Rng) -> None:
        if (window := draw(sample, rng)).height:
            sample[name] = image = np.array(sample[name])
            erased = window_of(image, window, axis)
            erased[...] = fill or np.random.default_rng(rng.bits()).standard_normal(erased.shape)

    def only_draw(sample: Sample, rng: Rng) -> None:
        sample[drawn] = np.array(draw(sample, rng))

    if fill is None:
        chain.notes.implementations.add(f"numpy {np.__version__}")
        chain.add(run, {name: field})
    else:
        finish = {"op": "erase", "fill": fill, "axis": axis, "drawn": drawn}
        chain.add(run, {name: field}, finish=finish, run_if_deferred=only_draw)


def _draw_window(op: ops.RandomErasing, rows: int, columns: int, *, rng: Rng) -> Window:
    for _ in range(_TRIES if rng.chance(op.p) else 0):
        area, aspect = rows * columns * rng.uniform(*op.scale), rng.log_uniform(*op.ratio)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if height < rows and width < columns:
            return Window(
                rng.below(rows - height + 1), rng.below(columns - width + 1), height, width
            )
    return Window(0, 0, 0, 0)
