"""Turns validation failures into one line that gives the place and the way out."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping

from pydantic import ValidationError

from feedline._errors import SpecError

# A misspelt key also shows as a missing one, so the causes go first.
_RANKS = {"value_error": 0, "extra_forbidden": 1}

Place = tuple[str | int, ...]


class MisplacedError(SpecError):
    """A spec error that knows its place, so that an enclosing spec can extend it."""

    def __init__(self, reason: str, place: Place = ()) -> None:
        super().__init__(reason, place)
        self.reason, self.place = reason, place

    def __str__(self) -> str:
        return f"{spell(self.place)}: {self.reason}" if self.place else self.reason


def spell(place: Place) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".")


def suggest(word: object, valid: Iterable[str]) -> str:
    """The nearest valid name, or all of them if none is near."""
    names = sorted(valid)
    by_letters = {_letters(name): name for name in names}
    nearest = difflib.get_close_matches(_letters(str(word)), by_letters, n=1)
    if nearest:
        return f"did you mean {by_letters[nearest[0]]!r}?"
    return f"choose from: {', '.join(names)}" if names else "there are none"


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def explain(
    failure: ValidationError, keys: Iterable[str], replaced: Mapping[str, str]
) -> MisplacedError:
    error = min(failure.errors(), key=lambda error: _RANKS.get(error["type"], len(_RANKS)))
    place, context, given = error["loc"], error.get("ctx", {}), reprlib.repr(error["input"])
    match error["type"]:
        case "extra_forbidden":
            key = str(place[-1])
            return MisplacedError(f"unknown key; {replaced.get(key) or suggest(key, keys)}", place)
        case "missing":
            return MisplacedError("this is required", place)
        case "literal_error" if choices := re.findall(r"'([^']*)'", context["expected"]):
            return MisplacedError(
                f"unknown value {given}; {suggest(error['input'], choices)}", place
            )
        case "value_error" if isinstance(inner := context["error"], MisplacedError):
            return MisplacedError(inner.reason, place + inner.place)
        case "value_error":
            return MisplacedError(str(context["error"]), place)
    return MisplacedError(f"{error['msg'].replace('Input should', 'should')}, got {given}", place)
