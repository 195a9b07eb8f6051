"""Finds the built-in ops and sources, so that a new one need not be listed anywhere."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping

from feedline._specs.base import NamedSpec, Spec
from feedline._specs.precedence import is_newer, label


def exported(family: str, *others: type) -> dict[str, type]:
    """The `others`, and each named spec in the package `ops` or `sources`, by class name."""
    package = importlib.import_module(f"{__package__}.{family}")
    found = list(others)
    for file in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(file.name)).values()
        found += [
            each
            for each in members
            if isinstance(each, type(NamedSpec))
            and each.__module__ == file.name
            and "_name" in vars(each)
        ]
    return {each.__name__: each for each in found}


def newer_built_ins(spec: Spec) -> list[str]:
    """The names in a spec that stand for a built-in here, but might for a plugin elsewhere."""
    return sorted({label(each) for each in classes_within(spec) if is_newer(each)})


def classes_within(value: object) -> Iterator[type[NamedSpec]]:
    if isinstance(value, NamedSpec):
        if value._local_only:
            return
        yield value._feedline_registered
    if isinstance(value, Spec | Mapping):
        value = list(dict(value).values())
    for member in value if isinstance(value, list | tuple) else ():
        yield from classes_within(member)
