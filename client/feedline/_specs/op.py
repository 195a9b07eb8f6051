"""The base of all ops."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from feedline._specs.base import NamedSpec
from feedline._specs.values import AS_DOCUMENT, FieldName, parsed_by


class Op(NamedSpec):
    """One step of a pipeline's transform chain."""

    _key: ClassVar[str] = "op"
    _noun: ClassVar[str] = "op"
    _family: ClassVar[dict[str, type[Any]]] = {}


class FieldOp(Op):
    """An op that works on one field."""

    field: FieldName = Field(default="image", kw_only=True)


Chain = tuple[Annotated[Op, parsed_by(Op), AS_DOCUMENT], ...]
