"""Which samples fall in each part of a split."""

import numpy as np

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline.sources import Split
from feedline_service.core.rng import Rng
from feedline_service.order.permutation import hashed
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import placed_at


def part_of(split: Split, stored: FieldValues) -> Array:
    """The samples are put in a seeded order, which is cut into test, validation and train."""
    count = len(stored.reader)
    rng = Rng(split.seed, 0, 0, 0)
    rng.enter(b"split")
    units = _classes(split, "together", stored) if split.together else np.arange(count)
    order = np.argsort(hashed(units, rng.bits()), kind="stable")
    if split.stratify:
        order = order[_dealt_evenly(_classes(split, "stratify", stored)[order])]
    test, validation = (_size(portion, count) for portion in split._portions().values())
    cuts = np.minimum([test, test + validation], count)
    if split.together:
        bounds = np.concatenate([[0], np.flatnonzero(np.diff(units[order])) + 1, [count]])
        cuts[0] = _nearest(bounds, test, beyond=0 if test else -1)
        cuts[1] = _nearest(bounds, cuts[0] + validation, beyond=cuts[0] - (not validation))
    if cuts[1] == count:
        whole = f", with equal values of {split.together!r} together" if split.together else ""
        raise SpecError(f"validation and test leave none of the {count:,} samples for train{whole}")
    parts = dict(zip(("test", "validation", "train"), np.split(order, cuts), strict=True))
    return np.sort(parts[split.part])


def _classes(split: Split, key: str, stored: FieldValues) -> Array:
    with placed_at(key):
        classes = stored.classes(getattr(split, key))
    stored.unreadable.clear()  # They stay, as a class of their own, so the parts are complete.
    return classes + 1


def _size(portion: float, count: int) -> int:
    return min(count, int(portion)) if portion % 1 == 0 else max(1, round(portion * count))


def _nearest(bounds: Array, wanted: int, beyond: int) -> int:
    allowed = bounds[bounds > min(beyond, bounds[-2])]
    return int(allowed[np.abs(allowed - wanted).argmin()])


def _dealt_evenly(classes: Array) -> Array:
    """An order in which any stretch holds the classes in proportion."""
    sizes, by_class = np.bincount(classes), np.argsort(classes, kind="stable")
    ranks = np.empty_like(classes)
    ranks[by_class] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort((ranks + 0.5) / sizes[classes], kind="stable")
