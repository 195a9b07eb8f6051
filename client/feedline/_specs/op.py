"""The base of all ops."""

import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from feedline._service import import_service
from feedline._specs.base import NamedSpec
from feedline._specs.values import AS_DOCUMENT, FieldName, code_name, listed, parsed_by

FUNCTION = "function"


class Op(NamedSpec):
    """One step of a pipeline's transform chain."""

    _key: ClassVar[str] = "op"
    _noun: ClassVar[str] = "op"
    _family: ClassVar[dict[str, type[Any]]] = {}
    _replaced_keys: ClassVar[Mapping[str, str]] = {
        "column_order": "use the select op",
        "input_columns": "use field, or inputs for your own ops",
        "output_columns": "use the rename op, or outputs for your own ops",
        "num_parallel_workers": "workers are set for the server, or in feedline.local",
        "python_multiprocessing": "ops always run in worker processes",
        "prob": "use p",
        "is_hwc": "the layout is followed through the chain",
        "to_pil": "images are always NumPy arrays",
        "color_space": "use mode",
        "target_size": "use size, as (height, width)",
    }

    def __call__(self, data: Any) -> Any:
        """Applies this op to one value at once. Any random draw follows Python's `random`."""
        op = self._feedline_registered.model_construct(**self._feedline_parameters())._as_read()
        return import_service("apply").apply([op], data, random.getrandbits(63), {})

    @classmethod
    def _parse(cls, value: object) -> Self:
        if callable(value) and not (
            isinstance(value, type | Op) or "_feedline_spec" in vars(type(value))
        ):
            value = {"op": FUNCTION, FUNCTION: value}
        return super()._parse(value)

    def _document(self) -> dict[str, Any]:
        document = super()._document()
        if type(self) is not self._feedline_registered:  # A subclass, which only `local` can run.
            return {"op": FUNCTION, FUNCTION: code_name(self), "parameters": document}
        return document

    def _with(self, **changes: Any) -> Self:
        """A copy with other parameters: not made anew, which a subclass may not allow."""
        given = self._feedline_parameters() | changes
        checked = {
            name: value for name, value in self._feedline_registered(**given) if name in given
        }
        return self._as_written().model_copy(update=checked)._as_read()

    def _on_field(self, field: str) -> Self:
        """A copy that works on `field`, unless this op names its own."""
        own, given = type(self).model_fields.get("field"), dict(self)
        takes_default = own and given["field"] == own.default and not given.get("inputs")
        return self._with(field=field) if takes_default else self

    def _members(self) -> tuple["Op", ...]:
        return ()


class FieldOp(Op):
    """An op that works on one field."""

    field: FieldName = Field(default="image", kw_only=True)


def code_versions(ops: Sequence[Op]) -> list[object]:
    return [[op._code_version(), code_versions(op._members())] for op in ops]


Chain = Annotated[tuple[Annotated[Op, parsed_by(Op), AS_DOCUMENT], ...], BeforeValidator(listed)]
