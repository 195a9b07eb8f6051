"""Tells the shards of one array, such as tokens_000.npy and tokens_001.npy, from columns."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.core.ledger import Ledger
from feedline_service.storage.roots import printable

_LAST_NUMBER = re.compile(r"[-_. ]*([0-9]+)([-_]of[-_][0-9]+)?(?=[^0-9]*$)")
_PADDED = re.compile(r"0[0-9]{2,}")


@dataclass(frozen=True)
class Stored:
    key: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    load: Callable[[], Array]
    path: str = ""
    in_place: dict[str, Any] | None = None
    """The file, if rows can be read straight from it."""


Arranged = dict[str, list[Stored]]
"""Each array's parts, by its key."""


def arranged(found: list[Stored], wanted: Collection[str], ledger: Ledger) -> Arranged:
    """`wanted` is the keys that `fields` names, which settle the matter if there are any."""
    apart = {array.key: [array] for array in found}
    has_twins = len(apart) < len(found)
    if wanted and not has_twins and all(key in apart for key in wanted):
        return apart
    series = _series(found)
    numbered = [parts for _, parts in series if len(parts) > 1]
    if not wanted and not has_twins and _is_one_length(apart):
        is_padded = all(any(map(_is_padded, parts)) for parts in numbered)
        if not (numbered and all(map(_are_alike, numbered))):
            return apart
        if not (is_padded and _is_one_length(dict(series))):
            name, parts = next(each for each in series if len(each[1]) > 1)
            ledger.warn(
                f"{parts[0].key} and {parts[1].key} are read as two fields; if they are shards of "
                f"one array, to be read end to end, name {name!r} in fields"
            )
            return apart
        ledger.corrected("numbered .npy shards are read end to end")
    if len(joined := dict(series)) < len(series):
        names = [name for name, _ in series]
        twin = next(name for name in names if names.count(name) > 1)
        raise SpecError(f"two files hold an array named {twin!r}; list only one in path")
    return joined if has_twins else joined | {key: apart[key] for key in wanted if key in apart}


def with_rows(parts: list[Stored]) -> list[Stored]:
    """The parts of one array that hold its rows, which must be of one type."""
    first, *rest = [part for part in parts if part.shape[0]] or parts[:1]
    for part in rest:
        if not _are_alike([first, part]):
            raise SpecError(
                f"{printable(part.path)} has rows of {part.dtype} {list(part.shape[1:])} and "
                f"{printable(first.path)} of {first.dtype} {list(first.shape[1:])}, so they cannot "
                "be read end to end; pick arrays with fields"
            )
    return [first, *rest]


def check_paired(arrays: Arranged) -> None:
    """With a shard of each missing, the lengths could agree and the rows be out of step."""
    seen: dict[int, tuple[str, list[int]]] = {}
    for key, parts in arrays.items():
        numbers = [int(number[1]) for part in parts if (number := _LAST_NUMBER.search(part.path))]
        other, theirs = seen.setdefault(len(parts), (key, numbers))
        if len(parts) > 1 and numbers != theirs:
            raise SpecError(
                f"the shards of {key!r} and {other!r} are numbered differently, so their rows may "
                "not belong together; is a file missing?"
            )


def _series(found: list[Stored]) -> list[tuple[str, list[Stored]]]:
    """Arrays whose files differ only in a number, and the key that is left without it."""
    series: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    for array in found:
        folder, file = os.path.split(array.path)
        if printable(os.path.splitext(file)[0]) == array.key and _LAST_NUMBER.search(array.key):
            name = _LAST_NUMBER.sub("", array.key, 1).strip("-_. ")
            series[name or printable(os.path.basename(folder)).strip(".") or "array", folder] += [
                array
            ]
        else:
            series[array.key, re.sub("[0-9]+", "0", array.path)] += [array]
    return [(name if parts[1:] else parts[0].key, parts) for (name, _), parts in series.items()]


def _is_padded(array: Stored) -> bool:
    number = _LAST_NUMBER.search(array.key)
    return bool(number and (number[2] or _PADDED.fullmatch(number[1])))


def _is_one_length(arrays: Mapping[str, list[Stored]]) -> bool:
    return len({sum(sum(part.shape[:1]) for part in parts) for parts in arrays.values()}) == 1


def _are_alike(parts: list[Stored]) -> bool:
    """Text is as wide as each file's longest."""
    types = {(p.dtype.kind if p.dtype.kind in "US" else p.dtype.name, p.shape[1:]) for p in parts}
    return len(types) == 1
