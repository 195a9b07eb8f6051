"""The client's one way to the service, which is imported only when it is asked for."""

import importlib
from types import ModuleType

from feedline._errors import FeedlineError


def import_service(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"feedline_service.{module}")
    except ModuleNotFoundError as error:
        raise FeedlineError(
            f"this needs Feedline's service extra ({error.name} is missing); "
            'in a clone of Feedline, run: pip install ".[service]"'
        ) from None
