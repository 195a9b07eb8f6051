"""Loads the operator's own ops and sources. Nothing that a caller sends is ever imported."""

import importlib
import sys
import traceback
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path

from feedline._errors import UsageError

ENTRY_POINT_GROUP = "feedline.plugins"


def load_plugins(plugins: Iterable[str]) -> list[Path]:
    """Importing a module registers what it marks. Returns those that are files of their own."""
    files = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        _import(entry.module)
    for plugin in plugins:
        file = Path(plugin).absolute()
        is_file = file.suffix == ".py"
        sys.path.append(str(file.parent if is_file else Path.cwd()))
        found = _import(file.stem if is_file else plugin)
        if is_file and Path(found or "").resolve() != file.resolve():
            raise UsageError(
                f"the plugin {plugin} has the name of another module ({found}); rename it"
            )
        if found and Path(found).parent == Path(sys.path[-1]):
            files.append(Path(found))
    return files


def _import(module: str) -> str | None:
    try:
        return importlib.import_module(module).__file__
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        reason = "there is no such module or file" if absent else f"\n{traceback.format_exc()}"
        raise UsageError(f"cannot load the plugin {module!r}: {reason}") from None
