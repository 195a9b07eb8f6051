"""Ops that combine other ops, or arrange a sample's fields."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from feedline._specs.op import Chain, FieldOp, Op
from feedline._specs.values import DType, FieldName, Fraction, listed, unwrapped


class Combinator(Op):
    """`field` is for the members that do not name their own."""

    transforms: Chain
    field: FieldName | None = Field(default=None, kw_only=True)

    def _members(self) -> tuple[Op, ...]:
        return tuple(op._on_field(self.field) if self.field else op for op in self.transforms)


class Compose(Combinator, name="compose"):
    """Runs its ops in order."""


class RandomApply(Combinator, name="random_apply"):
    """Runs all of its ops with probability `p`, and else none."""

    p: Fraction = 0.5


class RandomChoice(Combinator, name="random_choice"):
    """Runs one of its ops, picked evenly or by the weights `p`."""

    p: tuple[Annotated[float, Field(ge=0)], ...] | None = None

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if not self.transforms:
            raise ValueError("needs at least one op to choose from")
        if self.p is not None and (len(self.p) != len(self.transforms) or not any(self.p)):
            raise ValueError("p needs one weight for each op, not all 0")
        return self


class Views(FieldOp, name="views"):
    """Replaces a field by several views of it. `views` maps each new field to its own ops."""

    views: Annotated[dict[FieldName, Chain], Field(min_length=1)]

    def _members(self) -> tuple[Op, ...]:
        # By name, since a view's place keys its draws, and tools reorder a map's keys.
        return tuple(Compose(chain, field=name) for name, chain in sorted(self.views.items()))


class Select(Op, name="select"):
    """Keeps only these fields, in this order."""

    fields: Annotated[tuple[FieldName, ...], Field(min_length=1), BeforeValidator(listed)]


class Rename(Op, name="rename"):
    """Renames fields, from old name to new, all at once."""

    fields: dict[FieldName, FieldName]


class Constant(Op, name="constant"):
    """Gives every sample a field with the same number, array or text.

    Whole numbers are int64 and others float32, unless `dtype` says otherwise.
    """

    field: FieldName
    value: Annotated[JsonValue, BeforeValidator(unwrapped)]
    dtype: DType | None = None


OpLike = Op | Callable[..., Any]
