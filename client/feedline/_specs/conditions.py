"""What a filter asks of a field. Conditions are data, and nothing in them is evaluated."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, StrictStr, model_validator

from feedline._specs.base import Spec
from feedline._specs.values import (
    AS_DOCUMENT,
    FieldName,
    Whole,
    expecting,
    listed,
    parsed_by,
    unwrapped,
)

_Integer = Annotated[StrictInt, Field(ge=-(1 << 63), lt=1 << 64)]
_Number = Annotated[_Integer | float, BeforeValidator(unwrapped), expecting("a number")]
_Value = Annotated[
    StrictBool | _Integer | StrictStr | float,
    BeforeValidator(unwrapped),
    expecting("a number or text"),
]


def _as_list(given: Any) -> Any:
    if isinstance(given, set | frozenset):
        return sorted(given, key=repr)
    return list(given) if isinstance(given, range) else listed(given)


_Values = Annotated[tuple[_Value, ...], BeforeValidator(_as_list)]


class Condition(Spec):
    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("in", "eq", "equals", "=="), "use one_of"),
        **dict.fromkeys(("not", "not_in", "ne", "!="), "use none_of"),
        **dict.fromkeys(("ge", "gte", ">="), "use min"),
        **dict.fromkeys(("le", "lte", "<="), "use max"),
        **dict.fromkeys(("gt", ">"), "use above"),
        **dict.fromkeys(("lt", "<"), "use below"),
    }

    one_of: _Values | None = None
    none_of: _Values | None = None
    min: _Number | None = None
    max: _Number | None = None
    above: _Number | None = None
    below: _Number | None = None
    contains: _Values | None = None
    min_length: Whole | None = None
    max_length: Whole | None = None

    @classmethod
    def _parse(cls, value: object) -> Self:
        return super()._parse(value if isinstance(value, cls | Mapping) else {"one_of": value})

    @model_validator(mode="after")
    def _check_something_is_asked(self) -> Self:
        if all(operand is None for _, operand in self):
            raise ValueError(f"give a value, a list, or any of {', '.join(Condition.model_fields)}")
        return self


def _not_code(given: Any) -> Any:
    if callable(given) or isinstance(given, str):
        raise ValueError(
            "expected a condition for each field, such as {label: [1, 2], score: {min: 0.5}}; "
            "code and expressions are not taken"
        )
    return given


Conditions = Annotated[
    dict[FieldName, Annotated[Condition, parsed_by(Condition), AS_DOCUMENT]],
    Field(min_length=1),
    BeforeValidator(_not_code),
]
