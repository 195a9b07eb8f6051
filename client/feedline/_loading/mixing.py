"""How far a run has come in each member of a mix, and carrying that over to another mix. No I/O."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, Self, TypedDict

import numpy as np

from feedline._errors import StateError
from feedline._wire.address import MOST_STARTS_LETTERS, read_starts, write_starts
from feedline._wire.turns import Turns

Moment = tuple[int, int, int]
"""An offset, a seed and an epoch."""


class Consumed(TypedDict):
    samples: int
    passes: float
    tokens: int | None


class _Saved(TypedDict):
    """A member, as a state has it. Its lists have a number for each of its pools."""

    name: str | None
    fingerprint: str
    keys: list[int]
    consumed: list[int]


@dataclass(frozen=True)
class Mixing:
    description: Mapping[str, Any]
    starts: str = ""
    removed: Sequence[_Saved] = ()
    """Members of earlier mixes, which go on from there if they come back."""

    @property
    def _members(self) -> Sequence[Mapping[str, Any]]:
        return list(self.description["mix"]["members"])

    def _turns_before(self, moment: Moment) -> list[int]:
        counts = np.concatenate([member["counts"] for member in self._members])
        return Turns(counts, self.description["shuffle"]).before(*moment)

    def _standing(self, moment: Moment) -> Iterator[_Saved]:
        turns = self._turns_before(moment)
        keys, shifts = map(iter, read_starts(self.starts, len(turns)))
        consumed = (each + shift for each, shift in zip(turns, shifts, strict=True))
        for member in self._members:
            pools = len(member["counts"])
            yield _Saved(
                name=member["name"],
                fingerprint=member["fingerprint"],
                keys=list(islice(keys, pools)),
                consumed=list(islice(consumed, pools)),
            )

    def consumed(self, moment: Moment) -> dict[str, Consumed]:
        report = {}
        for member, standing in zip(self._members, self._standing(moment), strict=True):
            samples, tokens = max(0, sum(standing["consumed"])), member["tokens"]
            report[member["name"] or member["place"]] = Consumed(
                samples=samples,
                passes=samples / member["samples"],
                tokens=tokens and samples * tokens // member["samples"],
            )
        return report

    def save(self, moment: Moment) -> dict[str, Any]:
        return {
            "members": [*self._standing(moment), *self.removed],
            "grouped": bool(self.description["batch"].get("group_by")),
        }

    def resumed(self, saved: Sequence[_Saved], moment: Moment, *, is_same_mix: bool) -> Self:
        """This mix, shifted so that at the moment each member stands where it was saved."""
        members = self._members
        found = dict(enumerate(range(len(members)))) if is_same_mix else _matches(members, saved)
        unused_keys = count(1 + max(key for each in saved for key in each["keys"]))
        keys, consumed = list[int](), list[int]()
        for number, member in enumerate(members):
            was, pools = saved[found[number]] if number in found else None, len(member["counts"])
            keys += was["keys"] if was else islice(unused_keys, pools)
            consumed += was["consumed"] if was else [0] * pools
        shifts = [a - b for a, b in zip(consumed, self._turns_before(moment), strict=True)]
        if len(starts := write_starts(keys, shifts)) > MOST_STARTS_LETTERS:
            raise StateError(
                f"a mix of {len(keys):,} sources and balanced classes is too large to be changed "
                "during a run; join small sources with concat"
            )
        removed = [each for number, each in enumerate(saved) if number not in found.values()]
        return replace(self, starts=starts, removed=removed)


def is_saved_mix(saved: Any) -> bool:
    try:
        return (
            bool(saved["members"])
            and all(
                isinstance(each["name"], str | None)
                and isinstance(each["fingerprint"], str)
                and len(each["keys"]) == len(each["consumed"]) > 0
                and all(type(number) is int for number in (*each["keys"], *each["consumed"]))
                for each in saved["members"]
            )
            and "grouped" in saved
        )
    except (KeyError, TypeError):
        return False


def _matches(members: Sequence[Mapping[str, Any]], saved: Sequence[_Saved]) -> dict[int, int]:
    """Each member's place among those that were saved: by its name, or else by its data."""
    named = {each["name"]: place for place, each in enumerate(saved) if each["name"]}
    found = {
        n: named[member["name"]] for n, member in enumerate(members) if member["name"] in named
    }
    for number, place in found.items():
        if not _has_same_data(members[number], saved[place]):
            raise StateError(
                f"the mix's member {saved[place]['name']!r} has other data than when the state was "
                "saved; keep it as it was and add what is new as another member, or give it a new "
                "name to start it from its beginning"
            )
    left = sorted(set(range(len(saved))) - set(found.values()))
    for number, member in enumerate(members):
        alike = (place for place in left if _has_same_data(member, saved[place]))
        if number not in found and (same := next(alike, None)) is not None:
            found[number] = same
            left.remove(same)
    new = [member for number, member in enumerate(members) if number not in found]
    if new and any(not saved[place]["name"] for place in left):
        warnings.warn(
            f"an unnamed member has left the mix, and {new[0]['name'] or new[0]['place']} starts "
            "from its beginning; if it is that member with changed data, samples will come again",
            stacklevel=5,
        )
    return found


def _has_same_data(member: Mapping[str, Any], saved: _Saved) -> bool:
    """An index from before checksums gives only the first half of a fingerprint."""
    shorter, longer = sorted([member["fingerprint"], saved["fingerprint"]], key=len)
    return bool(longer.startswith(shorter))
