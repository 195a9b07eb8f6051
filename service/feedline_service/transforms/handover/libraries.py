"""Tells other libraries' transforms by their classes, and imports none of those libraries."""

import inspect
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any


def steps_of(transform: Any) -> Iterator[Any]:
    """The transforms within a library's containers, in order."""
    transform = transform.func if isinstance(transform, partial) else transform
    if isinstance(transform, type):
        yield transform
    elif home_of(transform) == "torch.nn.modules.container":
        yield from chain.from_iterable(map(steps_of, transform))
    elif library_of(transform) and hasattr(transform, "transforms"):
        yield from chain.from_iterable(map(steps_of, transform.transforms))
    else:
        yield transform


def library_of(transform: Any) -> str | None:
    """None for a user's own, and for a library's wrapper around one."""
    home = home_of(transform) + "."
    if home.startswith(("torchvision.transforms.", "timm.data.")):
        is_wrapper = "Lambda" in names_of(transform) or (
            isinstance(transform, type) and "transforms" in inspect.signature(transform).parameters
        )
        return None if is_wrapper else "torchvision"
    if home.startswith("transformers.") and "BaseImageProcessor" in names_of(transform):
        return "transformers"
    return "albumentations" if home.startswith("albumentations.") else None


def home_of(transform: Any) -> str:
    """The module whose code runs when it is called."""
    if inspect.isroutine(transform):
        return getattr(transform, "__module__", None) or ""
    classes = _classes_of(transform)
    return next((c.__module__ for c in classes if {"forward", "__call__"} & vars(c).keys()), "")


def names_of(transform: Any) -> set[str]:
    if inspect.isroutine(transform):
        return {transform.__name__}
    return {each.__name__ for each in _classes_of(transform)}


def version_of(library: str) -> str:
    return f"{library} {sys.modules[library].__version__}"


def _classes_of(transform: Any) -> tuple[type, ...]:
    return (transform if isinstance(transform, type) else type(transform)).__mro__
