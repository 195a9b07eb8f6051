"""One row of a manifest, whichever toolkit wrote it."""

import math
from collections.abc import Generator
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from feedline_service.core.failures import BadSampleError

T = TypeVar("T")
TEXT_KEY = "text"
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Utterance(NamedTuple):
    path: str
    keys: dict[str, Any]
    """What `fields` can pick from."""
    start: float = 0.0
    seconds: float = math.inf
    stated: float = math.inf
    """How long the manifest says it is. That may be known though it runs to its file's end."""
    channels: tuple[int, ...] = ()
    by_nemo: bool = False
    id: str = ""
    text_fault: str = ""
    """Why its text cannot be trusted. It is bad only if that is read."""


Rows = Generator[tuple[int, Utterance | BadSampleError], None, None]
"""Each after its place."""


class Listing(NamedTuple):
    file: str
    """The one in which a person would look for the rows."""
    unit: str
    rows: Rows


def checked(document: Any, form: type[T]) -> T:
    """Numbers may be in quotes."""
    try:
        return msgspec.convert(document, form, strict=False)
    except msgspec.ValidationError as error:
        raise BadSampleError(f"it is not a valid entry: {error}".replace("$.", "")) from None
