"""Which samples meet a filter's conditions."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.conditions import Condition
from feedline._specs.explain import misplaced, suggest
from feedline._wire.tensors import Array
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.nested import Nested
from feedline_service.fields.kinds.strings import TEXT
from feedline_service.sources.composite.joining import classes_of
from feedline_service.sources.field_values import FieldValues
from feedline_service.sources.reader import placed_at

_Test = Callable[[Array], Array]
_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}


def meeting(where: Mapping[str, Condition], stored: FieldValues) -> Array:
    """The ids of the samples that meet all conditions."""
    reader, summary = stored.reader, stored.reader.index.summary
    tests = {}
    for name, condition in where.items():
        classes = classes_of(summary, name)
        with placed_at("where", name):
            tests[name] = [
                _test(key, operand, stored.type_of(name), classes)
                for key, operand in condition
                if operand is not None
            ]
    kept = np.ones(len(reader), bool)
    # What the index knows goes first, so that fewer samples are read for the rest.
    for name in sorted(tests, key=lambda name: (not stored.is_indexed(name), name)):
        wanted, kept = kept, np.zeros_like(kept)
        for ids, values in stored.chunks(name, wanted):
            with placed_at("where", name):
                kept[ids] = np.all([test(values) for test in tests[name]], axis=0)
        if not kept.any():
            reason = f"none of the {wanted.sum():,} samples meets this"
            raise misplaced("; ".join([reason, *stored.warnings()]), ("where", name))
    return np.flatnonzero(kept)


def _test(key: str, operand: Any, field: Field, classes: Mapping[str, int] | None) -> _Test:
    if isinstance(field.kind, Nested) and not field.shape:
        raise SpecError(f"a {field.kind} cannot be judged; give the member a field of its own")
    if key.endswith("_length"):
        if field.shape == () and not field.is_strings:
            raise SpecError(f"a single number has no length; use {key.removesuffix('_length')}")
        compare = _BOUNDS[key.removesuffix("_length")]
        return lambda values: compare(np.fromiter(map(len, values), np.int64), operand)
    if not (field.is_strings or field.kind in (ARRAY, IMAGE, None)):
        raise SpecError(f"{field.kind} can be judged only by min_length and max_length")
    if key in _BOUNDS:
        if field.is_strings:
            raise SpecError(
                f"{key} needs numbers, but the field holds {field.kind}; use min_length or "
                "max_length, or declare its dtype in the source's fields"
            )
        return lambda values: np.asarray(_BOUNDS[key](_singles(values, field), operand))
    choices = [_as_stored(each, field, classes) for each in operand]
    if key == "contains":
        if field.shape == () and not field.is_strings:
            raise SpecError("a single number contains nothing; use one_of")
        return lambda values: np.array([any(c in each for c in choices) for each in values], bool)
    is_chosen = partial(_is_among, set(choices))
    return lambda values: is_chosen(_singles(values, field)) == (key == "one_of")


def _is_among(choices: set[Any], values: Array) -> Array:
    return np.fromiter(map(choices.__contains__, values.tolist()), bool)


def _singles(values: Array, field: Field) -> Array:
    """Records store even a single value as a list."""
    if field.shape == ():
        return values
    if len(field.shape or ()) != 1 or any(len(each) != 1 for each in values):
        raise SpecError("the field holds several values; use contains, min_length or max_length")
    return np.fromiter((each[0] for each in values), field.dtype or object)


def _as_stored(given: Any, field: Field, classes: Mapping[str, int] | None) -> Any:
    if field.is_strings:
        if not isinstance(given, str):
            raise SpecError(f"the field holds {field.kind}, not numbers; put {given} in quotes")
        return given if field.kind is TEXT else given.encode(errors="surrogatepass")
    if isinstance(given, str):
        if not classes:
            raise SpecError(f"the field holds numbers, not text such as {given!r}")
        if given not in classes:
            raise SpecError(f"there is no class {given!r}; {suggest(given, classes)}")
        return classes[given]
    # A float32 that was written as 0.1 is not the 0.1 of a document.
    is_float = np.dtype(field.dtype).kind == "f"
    return np.array(given, field.dtype).item() if is_float else given
