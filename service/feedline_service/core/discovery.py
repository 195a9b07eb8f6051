"""Finds a package's modules, so that a new op or source need not be listed anywhere."""

import importlib
import pkgutil
from functools import cache


@cache
def import_all(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.rpartition(".")[2].startswith("_"):  # Those need an optional library.
            importlib.import_module(module.name)
