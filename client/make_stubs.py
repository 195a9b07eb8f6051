"""Writes ops.pyi and sources.pyi, which show editors the names that are found at import."""

from pathlib import Path
from types import ModuleType

from feedline import ops, sources


def stub(module: ModuleType) -> str:
    lines = [
        f'"""{module.__doc__}"""',
        "",
        "# Written by client/make_stubs.py, which `make docs` runs.",
        "# ruff: noqa: I001",
        *(f"from {getattr(module, name).__module__} import {name}" for name in module.__all__),
        "",
        "__all__ = [",
        *(f'    "{name}",' for name in module.__all__),
        "]",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for module in (ops, sources):
        Path(f"{module.__file__}i").write_text(stub(module))
