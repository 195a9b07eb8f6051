"""Finds the built-in ops and sources, so that a new one need not be listed anywhere."""

import importlib
import pkgutil

from feedline._specs.base import NamedSpec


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
