"""Which samples fall in each part of a split."""

import hashlib
import unicodedata
from collections.abc import Iterator

import numpy as np

from feedline._errors import SpecError
from feedline._specs.sources.composite import within
from feedline._wire.tensors import Array
from feedline._wire.turns import hashed
from feedline.sources import Clips, Split
from feedline_service.core.ledger import Ledger
from feedline_service.core.rng import Rng
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import placed_at

_NAMES_AT_ONCE = 4096


def part_of(split: Split, stored: FieldValues, ledger: Ledger) -> Array:
    if not split.together and any(isinstance(s, Clips) and s.seconds for s in within(split)):
        ledger.warn(
            "a split around clips puts windows of one video in several parts; put the split inside "
            "clips, or give together a field that identifies the video"
        )
    return _by_name(split, stored, ledger) if split.by == "name" else _by_position(split, stored)


def _by_name(split: Split, stored: FieldValues, ledger: Ledger) -> Array:
    """Validation takes the lowest hashes and test the highest, so neither bears on the other."""
    if split.together:
        with placed_at("together"):
            values, classes = stored.distinct(split.together)
        stored.unreadable.clear()  # They stay, in train, so the parts are complete.
        points = np.array([*(_point(split.seed, each) for each in values), np.nan])[classes]
    else:
        points = np.fromiter((_point(split.seed, n) for n in _names(stored, ledger)), np.float64)
    portions = split._portions()
    parts = {"validation": points < portions["validation"], "test": points >= 1 - portions["test"]}
    parts["train"] = ~(parts["validation"] | parts["test"])
    if not parts[split.part].any():
        raise SpecError(
            f"by: name puts none of the {len(points):,} samples in {split.part}; "
            "make that part larger, or try another seed"
        )
    return np.flatnonzero(parts[split.part])


def _names(stored: FieldValues, ledger: Ledger) -> Iterator[str]:
    position = None
    for sample_id in range(len(stored.reader)):
        if not sample_id % _NAMES_AT_ONCE:
            stored.report(sample_id)
        name = stored.reader.portable_name(sample_id)
        position = position or (name.is_position and name.own)
        yield name.own
    if position:
        ledger.warn(
            f"by: name splits by names such as {position!r}, which are positions, so inserting or "
            "removing a sample moves later ones between the parts; give together a field that "
            "identifies a sample"
        )


def _point(seed: int, value: str | bytes | float) -> float:
    """From 0 up to 1. The manual gives this recipe, so it never changes."""
    if isinstance(value, str):
        # macOS writes an accent apart from its letter, and the name is still the same.
        value = unicodedata.normalize("NFC", value).encode(errors="surrogatepass")
    elif not isinstance(value, bytes):
        # One more row can make floats of a column of whole numbers.
        value = str(int(value) if value % 1 == 0 else value).encode()
    return int.from_bytes(hashlib.sha256(b"%d:%b" % (seed, value)).digest()[:6]) / (1 << 48)


def _by_position(split: Split, stored: FieldValues) -> Array:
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
