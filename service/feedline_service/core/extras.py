"""Libraries that only an extra brings."""

import importlib
from typing import Any

from feedline._errors import SpecError


def from_extra(extra: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SpecError(
            f"this needs Feedline's {extra} extra; in a clone of Feedline, run: "
            f'pip install ".[{extra}]"'
        ) from None
