"""Counts the JSON lines that are like an earlier one, which msgspec tells faster than Python.

A document's mould is a type. What fits it has the same keys, gives the same vote under each, and
has no wider a number, so a survey learns nothing else from it.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from feedline_service.core.failures import BadSampleError
from feedline_service.sources.columnar.json_survey import EXACT_IN_A_FLOAT
from feedline_service.sources.columnar.json_values import parse

_MOST_MOULDS, _DEEPEST, _MOST_KEYS = 8, 16, 256
_MISSES_ALLOWED = 64
_EXACT = Meta(gt=-EXACT_IN_A_FLOAT, lt=EXACT_IN_A_FLOAT)
_INTEGER, _FRACTION = Annotated[int, _EXACT], Annotated[float, _EXACT]
_WHOLE_FLOAT = Annotated[float, _EXACT, Meta(multiple_of=1)]
_NUMBERS = (_INTEGER, _WHOLE_FLOAT, _FRACTION)  # Each takes all that those before it take.
_LONG_INTEGER = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]


def counted_objects(lines: Iterable[bytes]) -> Iterator[tuple[dict[str, Any], int]]:
    """Objects, and how many lines each stands for. Whatever is new comes in the lines' order."""
    moulds: list[tuple[int, Callable[[bytes], Any]]] = []
    models, counts, misses = list[dict[str, Any]](), [0] * _MOST_MOULDS, 0
    for line in lines:
        for number, decode in moulds:
            try:
                decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            counts[number] += 1
            break
        else:
            with contextlib.suppress(BadSampleError, ValueError):
                if isinstance(document := parse(line), dict):
                    yield document, 1
                    if (misses := misses + 1) > _MISSES_ALLOWED + 2 * sum(counts):
                        moulds.clear()  # Where few lines fit, trying costs more than it saves.
                    elif len(models) < _MOST_MOULDS:
                        moulds.append((len(moulds), msgspec.json.Decoder(_mould(document)).decode))
                        models.append(document)
    yield from ((model, count) for model, count in zip(models, counts, strict=False) if count)


def _mould(value: Any, is_in_list: bool = False, depth: int = _DEEPEST) -> Any:
    """Raises ValueError if it has none."""
    if value is None or isinstance(value, str | bool):
        return type(value)
    if isinstance(value, int | float):
        return _number_mould(value)
    if not depth:
        raise ValueError("it is too deep")
    if isinstance(value, dict):
        return _struct(tuple((k, _mould(v, is_in_list, depth - 1)) for k, v in value.items()))
    if not value:
        return tuple[()]
    members: Any = {_mould(each, True, depth - 1) for each in value}
    if len(members) > 1 and not members <= {*_NUMBERS}:
        raise ValueError("its members differ")
    member = max(members, key=_NUMBERS.index) if len(members) > 1 else members.pop()
    # The lengths of inner lists decide whether an array is regular.
    least, most = (len(value), len(value)) if is_in_list else (1, None)
    return Annotated[list[member], Meta(min_length=least, max_length=most)]  # type: ignore[valid-type]


def _number_mould(number: float) -> Any:
    if abs(number) < EXACT_IN_A_FLOAT:
        return _INTEGER if isinstance(number, int) else _FRACTION if number % 1 else _WHOLE_FLOAT
    if isinstance(number, int) and EXACT_IN_A_FLOAT < number < 1 << 63:
        return _LONG_INTEGER
    raise ValueError("it is too large")


@lru_cache(1024)
def _struct(members: tuple[tuple[str, Any], ...]) -> Any:
    keys = [key for key, _ in members]
    # Of a.b and a, the one that comes first leads to a.b.c, and a struct takes any order.
    if len(keys) > _MOST_KEYS or any(a.startswith(f"{b}.") for a in keys if "." in a for b in keys):
        raise ValueError("its keys are too many, or overlap")
    names = {f"member{number}": key for number, key in enumerate(keys)}
    fields = [(name, mould) for name, (_, mould) in zip(names, members, strict=True)]
    return msgspec.defstruct("Mould", fields, rename=names, forbid_unknown_fields=True, gc=False)
