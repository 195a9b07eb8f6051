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


def misplaced(reason: str, place: Place = ()) -> SpecError:
    """An error that keeps its place apart, so that an enclosing spec can extend it."""
    error = SpecError(f"{spell(place)}: {reason}" if place else reason)
    vars(error)["_parts"] = (reason, place)
    return error


def parts_of(error: Exception) -> tuple[str, Place]:
    parts: tuple[str, Place] = vars(error).get("_parts", (str(error), ()))
    return parts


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
) -> SpecError:
    error = min(failure.errors(), key=lambda error: _RANKS.get(error["type"], len(_RANKS)))
    place, context, given = error["loc"], error.get("ctx", {}), reprlib.repr(error["input"])
    match error["type"]:
        case "extra_forbidden":
            key = str(place[-1])
            return misplaced(f"unknown key; {replaced.get(key) or suggest(key, keys)}", place)
        case "missing":
            return misplaced("this is required", place)
        case "literal_error" if choices := re.findall(r"'([^']*)'", context["expected"]):
            return misplaced(f"unknown value {given}; {suggest(error['input'], choices)}", place)
        case "value_error":
            reason, inner_place = parts_of(context["error"])
            return misplaced(reason, place + inner_place)
    return misplaced(f"{error['msg'].replace('Input should', 'should')}, got {given}", place)
