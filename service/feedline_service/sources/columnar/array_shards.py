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

_NUMBER = re.compile(r"([-_. ]*[0-9]+(?:[-_]of[-_][0-9]+)?)")
_PADDED = re.compile(r"[-_. ]*0[0-9]{2,}|.*of.*")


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
        is_padded = all(_padded([part.key for part in parts]) for parts in numbered)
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
    seen: dict[int, tuple[str, list[list[int]]]] = {}
    for key, parts in arrays.items():
        found = ([*map(int, re.findall("[0-9]+", part.path))] for part in parts)
        numbers = [list(each) for each in zip(*found, strict=False) if len(set(each)) > 1]
        other, theirs = seen.setdefault(len(parts), (key, numbers))
        if len(parts) > 1 and numbers != theirs:
            raise SpecError(
                f"the shards of {key!r} and {other!r} are numbered differently, so their rows may "
                "not belong together; is a file missing?"
            )


def _series(found: list[Stored]) -> list[tuple[str, list[Stored]]]:
    """Arrays whose files differ only in their shard's number, and the key that is left."""
    kin: dict[tuple[str, str], list[str]] = defaultdict(list)
    for array in found:
        kin[_pattern(array)].append(array.key)
    places = {pattern: _padded(keys) or [*_varying(keys)][-1:] for pattern, keys in kin.items()}
    series: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    for array in found:
        folder, file = os.path.split(array.path)
        if printable(os.path.splitext(file)[0]) == array.key and (own := places[_pattern(array)]):
            pieces = enumerate(_NUMBER.split(array.key))
            name = "".join(piece for place, piece in pieces if place not in own).strip("-_. ")
            series[name or printable(os.path.basename(folder)).strip(".") or "array", folder] += [
                array
            ]
        else:
            series[array.key, re.sub("[0-9]+", "0", array.path)] += [array]
    return [(name if parts[1:] else parts[0].key, parts) for (name, _), parts in series.items()]


def _pattern(array: Stored) -> tuple[str, str]:
    return os.path.dirname(array.path), _NUMBER.sub("0", array.key)


def _varying(keys: list[str]) -> dict[int, set[str]]:
    """The numbers in which the keys differ, by their places once a key is split at its numbers."""
    pieces = map(set, zip(*map(_NUMBER.split, keys), strict=False))
    return {place: numbers for place, numbers in enumerate(pieces) if len(numbers) > 1}


def _padded(keys: list[str]) -> list[int]:
    """The places of those that surely count shards, as 007 and 7-of-9 do."""
    return [place for place, each in _varying(keys).items() if any(map(_PADDED.fullmatch, each))]


def _is_one_length(arrays: Mapping[str, list[Stored]]) -> bool:
    return len({sum(sum(part.shape[:1]) for part in parts) for parts in arrays.values()}) == 1


def _are_alike(parts: list[Stored]) -> bool:
    """Text is as wide as each file's longest."""
    types = {(p.dtype.kind if p.dtype.kind in "US" else p.dtype.name, p.shape[1:]) for p in parts}
    return len(types) == 1
