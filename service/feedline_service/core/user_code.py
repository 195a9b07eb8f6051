"""Calls users' Python: seeded, and with its failures reported in full."""

import contextlib
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from feedline._errors import DataError, SpecError
from feedline_service.core.failures import BadSampleError
from feedline_service.core.own_generators import drawing_globally

T = TypeVar("T")
_SEEDED = {"torch", "albumentations"}


def call_seeded(function: Callable[[], T], seed: int) -> T:
    """Seeds the global generators that augmentation libraries draw from."""
    torch, loaded = sys.modules.get("torch"), _SEEDED & sys.modules.keys()
    random.seed(seed)
    np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
    if torch:
        torch.default_generator.manual_seed(seed)
    with drawing_globally():
        result = function()
    # A function that imports one of those itself has just drawn from it unseeded.
    return result if loaded == _SEEDED & sys.modules.keys() else call_seeded(function, seed)


def call_on_sample(function: Callable[[], T], seed: int) -> T:
    try:
        return call_seeded(function, seed)
    except MemoryError:
        raise DataError(f"ran out of memory:\n{trace()}") from None
    except Exception as error:
        # The system's errors may pass, so they are retried and never skipped. Pillow raises OSError
        # for damaged files too, but with no errno.
        if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None):
            raise OSError(f"\n{trace()}") from None
        raise BadSampleError(f"{error!r}\n{trace()}") from None


def load(function: Callable[[], T], what: str) -> T:
    """Every worker makes its own copy, so one seed keeps the copies alike."""
    try:
        return call_seeded(function, 0)
    except Exception:
        raise SpecError(f"{what} could not be made:\n{trace()}") from None


def trace() -> str:
    """The current exception's traceback, less Feedline's frames above the user's."""
    kind, error, frames = sys.exc_info()
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("feedline.", "feedline_service.")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(kind, error, frames)).rstrip()


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """For calls in the user's own process, whose random streams must go on undisturbed."""
    torch = sys.modules.get("torch")
    python, numpy, tensors = (
        random.getstate(),
        np.random.get_state(),
        torch and torch.get_rng_state(),
    )
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(tensors)
