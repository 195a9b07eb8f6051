"""Ops that change values, dtype or layout."""

from dataclasses import replace

import numpy as np

from feedline import ops
from feedline._errors import SpecError
from feedline._specs.values import fixed
from feedline._wire import finishing
from feedline._wire.finishing import FinishingStep
from feedline_service.fields.field import AnyLayout
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.steps import Arithmetic, Transpose


@kernel(ops.Normalize)
def normalize(op: ops.Normalize, chain: Chain) -> None:
    add_normalize(chain, op.field, fixed(op.mean), fixed(op.std))


def add_normalize(chain: Chain, name: str, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
    field = chain.numbers(name)
    axis = field.channel_axis
    channels = None if field.shape is None else field.shape[axis] if field.shape else 1
    finishing.check_normalize(mean, std, field.dtype, channels)
    step = {"op": "normalize", "mean": mean, "std": std, "axis": axis}
    _add_finish(chain, name, step, "float32")


@kernel(ops.HwcToChw)
def hwc_to_chw(op: ops.HwcToChw, chain: Chain) -> None:
    add_transpose(chain, op.field, "chw")


def add_transpose(chain: Chain, name: str, layout: AnyLayout) -> None:
    field = chain.image(name)
    if field.layout == layout:
        raise SpecError(f"{name!r} is CHW already, after to_tensor or another such op; drop one")
    result = field.as_image(field.height_width_channels, layout)
    chain.add(Transpose(name, layout), {name: result})


@kernel(ops.ToTensor)
def to_tensor(op: ops.ToTensor, chain: Chain) -> None:
    add_transpose(chain, op.field, "chw")
    dtype = chain.fields[op.field].dtype
    if dtype in ("uint8", None):
        _add_finish(chain, op.field, {"op": "rescale"}, dtype and "float32")


@kernel(ops.Cast)
def cast(op: ops.Cast, chain: Chain) -> None:
    field = chain.numbers(op.field)
    if op.dtype.startswith("float") or (field.dtype and np.can_cast(field.dtype, op.dtype)):
        _add_finish(chain, op.field, {"op": "cast", "dtype": op.dtype}, op.dtype)
    else:
        # Never left to a client: processors disagree on floats that are out of range.
        chain.add_map(op.field, replace(field, dtype=op.dtype), np.asarray, op.dtype)


def _add_finish(chain: Chain, name: str, step: FinishingStep, dtype: str | None) -> None:
    chain.add(Arithmetic(name, step), {name: replace(chain.fields[name], dtype=dtype)})
