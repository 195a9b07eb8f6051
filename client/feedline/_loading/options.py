"""What a caller may ask of a loader."""

import math
import operator
from numbers import Real
from typing import Any, TypedDict

from feedline._errors import UsageError
from feedline._specs.explain import suggest
from feedline._wire.frames import MAX_PAYLOAD_BYTES


class LoaderOptions(TypedDict, total=False):
    rank: int | None
    world_size: int | None
    batch_size: int | None
    seed: int | None
    epoch: int | None
    prefetch: int | None
    id_fields: bool
    reconnect_timeout: float
    skip_crashes: bool
    max_skipped: float
    max_frame_bytes: int


_LEAST = {
    "rank": 0,
    "world_size": 1,
    "batch_size": 1,
    "seed": 0,
    "epoch": 0,
    "prefetch": 1,
    "max_frame_bytes": 1,
}
_MOST = {"reconnect_timeout": math.inf, "max_skipped": 1}
_DEFAULTS = {
    "epoch": 0,
    "prefetch": 2,
    "id_fields": False,
    "reconnect_timeout": 60.0,
    "skip_crashes": False,
    "max_skipped": 0.5,
    "max_frame_bytes": MAX_PAYLOAD_BYTES,
}


def checked_options(options: LoaderOptions) -> dict[str, Any]:
    checked: dict[str, Any] = dict(_DEFAULTS)
    for name, value in options.items():
        if name not in (known := LoaderOptions.__annotations__):
            raise UsageError(f"unknown loader option {name!r}; {suggest(name, known)}")
        if value is not None:
            if name in _MOST and not (isinstance(value, Real) and 0 <= float(value) <= _MOST[name]):
                raise UsageError(
                    f"{name} should be a number from 0 to {_MOST[name]}, got {value!r}"
                )
            checked[name] = whole_number(name, value) if name in _LEAST else value
    return checked


def whole_number(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < _LEAST[name]:
        raise UsageError(f"{name} should be a whole number from {_LEAST[name]}, got {value!r}")
    return operator.index(value)
