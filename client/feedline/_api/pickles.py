"""Lets what the first release pickled, as in a trainer's checkpoint, find its classes."""

import importlib
import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "_client": "_api.client",
    "_endpoint": "_remote.endpoint",
    "_plugins": "_specs.plugins",
    "_specs.token_specs": "_specs.ops.text _specs.sources.packed",
    "_specs.user_code": "ops sources",
    **{f"_specs.{name}_ops": "ops" for name in ("augment", "color", "detection", "flow")},
    **{f"_specs.{name}_ops": "ops" for name in ("image", "tensor", "text")},
    **{f"_specs.{n}_sources": "sources" for n in ("annotated", "composite", "dataset", "file")},
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> Any:
        places = _MOVED[self.__name__.removeprefix("feedline.")].split()
        for module in (importlib.import_module(f"feedline.{place}") for place in places):
            if not name.startswith("__") and hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)


def keep_old_module_names() -> None:
    sys.modules.update({f"feedline.{old}": _Moved(f"feedline.{old}") for old in _MOVED})
