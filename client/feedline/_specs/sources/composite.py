"""Sources that are made of other sources."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.conditions import Conditions
from feedline._specs.explain import misplaced
from feedline._specs.source import Source
from feedline._specs.values import (
    AS_DOCUMENT,
    Count,
    FieldName,
    Fraction,
    Whole,
    expecting,
    listed,
    parsed_by,
)

MAX_EPOCH = 10**12

_Member = Annotated[Source, parsed_by(Source), AS_DOCUMENT]
_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Epoch = Annotated[Count, Field(le=MAX_EPOCH)]


def _unless_all_or_one(portion: object) -> object:
    if isinstance(portion, float) and portion == 1:
        raise ValueError("1.0 could be the whole or one sample; write 1, or a fraction below 1")
    return portion


_Portion = Annotated[
    Whole | Annotated[float, Field(ge=0, lt=1)],
    expecting("a fraction below 1, or a number of samples"),
    BeforeValidator(_unless_all_or_one),
]


class Composite(Source):
    def _members(self) -> dict[tuple[str | int, ...], Source]:
        """By their places in the document."""
        raise NotImplementedError

    def _code_version(self) -> str:
        versions = [member._code_version() for member in self._members().values()]
        return json.dumps(versions) if any(versions) else ""


class Joined(Composite):
    sources: Annotated[tuple[_Member, ...], BeforeValidator(listed)]
    fields: Annotated[tuple[FieldName, ...], BeforeValidator(listed)] = Field((), kw_only=True)
    classes: Literal["same", "by_name", "by_number"] = Field(default="same", kw_only=True)
    origin: FieldName | None = Field(default=None, kw_only=True)

    @model_validator(mode="after")
    def _check_some_sources(self) -> Self:
        if not self.sources:
            raise misplaced("needs at least one source", ("sources",))
        return self

    def _members(self) -> dict[tuple[str | int, ...], Source]:
        return {("sources", number): member for number, member in enumerate(self.sources)}

    def _for_reading(self) -> Self:
        members = tuple(member._for_reading() for member in self.sources)
        return self.model_copy(update={"sources": members})


class Wrapper(Composite):
    source: _Member

    def _members(self) -> dict[tuple[str | int, ...], Source]:
        return {("source",): self.source}

    def _for_reading(self) -> Self:
        return self.model_copy(update={"source": self.source._for_reading()})


class Concat(Joined, name="concat"):
    """The samples of all `sources`, one source after another.

    `fields` picks the fields to keep, if the sources' differ. If their class lists disagree,
    `classes` says whether to match them `by_name` or `by_number`. `origin` names a new field that
    holds the number of each sample's source.
    """


class Mix(Joined, name="mix"):
    """Epochs of so many `samples`, shared among `sources` by `weights`.

    Each source goes on from where the last epoch left it, and repeats no sample before its pass
    ends. The field `origin` holds the number of each sample's source. `fields` and `classes` are
    as for `concat`. By its name in `names`, a source keeps its place when a run's mix is changed.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        "num_samples": "use samples, which counts all ranks together",
        "epoch_size": "use samples",
        "probabilities": "use weights",
        "stopping_strategy": "use samples to state the length of an epoch",
    }

    weights: Annotated[tuple[Annotated[float, Field(ge=0, le=1e30)], ...], BeforeValidator(listed)]
    samples: _Epoch
    origin: FieldName | None = Field(default="origin", kw_only=True)
    names: Annotated[tuple[_Name, ...], BeforeValidator(listed)] = Field((), kw_only=True)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.names and not len(self.sources) == len(self.names) == len(set(self.names)):
            reason = f"expected {len(self.sources)} different names, one for each of the sources"
            raise misplaced(reason, ("names",))
        return self

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if len(self.weights) != len(self.sources):
            raise misplaced(
                f"expected one for each of the {len(self.sources)} sources, "
                f"got {len(self.weights)}",
                ("weights",),
            )
        if not any(self.weights):
            raise misplaced("at least one must be above 0", ("weights",))
        return self


class Filter(Wrapper, name="filter"):
    """The samples of `source` that meet every condition in `where`, judged when indexing.

    `where` gives a field a value, a list of values, or any of `one_of`, `none_of`, `min`, `max`,
    `above`, `below`, `contains`, `min_length` and `max_length`. Class names stand for their labels.
    A source with a field `audio` can also be judged by its `duration`, in seconds.
    """

    where: Conditions


class Split(Wrapper, name="split"):
    """One `part` of `source`. Only this `seed` decides the parts, never the pipeline's.

    `validation` and `test` are fractions or numbers of samples, and `train` is the rest. With
    neither, `validation` is 0.1. `stratify` names a field whose values each part has in proportion.
    `together` names one whose equal values stay in one part. `by: name` assigns each sample by a
    hash of its name, or of `together`, so that it keeps its part as others come and go.
    """

    part: Literal["train", "validation", "test"]
    validation: _Portion | None = None
    test: _Portion = 0
    seed: Whole = 0
    stratify: FieldName | None = None
    together: FieldName | None = None
    by: Literal["position", "name"] = Field(default="position", kw_only=True)

    def _portions(self) -> dict[str, float]:
        """Who asks only for a test part must not lose samples to a part that is never read."""
        unasked = 0 if self.test else 0.1
        validation = unasked if self.validation is None else self.validation
        return {"test": self.test, "validation": validation}

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        portions = self._portions()
        if not portions.get(self.part, True):
            raise ValueError(f"the part {self.part!r} is empty; give {self.part} a size")
        if sum(portion for portion in portions.values() if portion < 1) >= 1:
            raise ValueError("validation and test leave nothing for train")
        if self.stratify and self.together:
            raise ValueError("give stratify or together, not both")
        return self

    @model_validator(mode="after")
    def _check_by_name(self) -> Self:
        if self.by != "name":
            return self
        alone = "by: name assigns each sample whatever the others are"
        if self.stratify:
            raise misplaced(f"{alone}, so it cannot stratify; drop one of them", ("stratify",))
        for part, portion in self._portions().items():
            if portion >= 1:
                raise misplaced(f"{alone}, so it takes a fraction and not a number", (part,))
        for inner in within(self):
            if isinstance(inner, Split) and (inner.by, inner.seed) == (self.by, self.seed):
                raise misplaced(
                    "a split by name within this one has the same seed, so the parts would have "
                    "the wrong sizes; give another seed, or make all three parts with one split",
                    ("seed",),
                )
        return self


def within(source: Source) -> Iterator[Source]:
    for member in source._members().values() if isinstance(source, Composite) else ():
        yield member
        yield from within(member)


class Balanced(Wrapper, name="balanced"):
    """A mix of the classes of `source`, which are the values of `field`.

    A class's weight is its size to the `power`, so by default all are equal. An epoch has so many
    `samples`, by default as many as the source's, rounded up so that equal classes stay equal.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        "num_samples": "use samples, which counts all ranks together",
    }

    field: FieldName = "label"
    samples: _Epoch | None = None
    power: Fraction = 0.0
