"""The bases of the ops and sources that run users' own Python."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from feedline._specs.field_spec import PositionalFieldSpecs
from feedline._specs.op import Op
from feedline._specs.source import Source
from feedline._specs.values import FieldName, listed

InputType = Literal["numpy", "pil", "tensor"]
Inputs = Annotated[tuple[FieldName, ...], BeforeValidator(listed)]


class UserOp(Op):
    field: FieldName | None = Field(default=None, kw_only=True)
    inputs: Inputs | None = Field(default=None, kw_only=True)
    outputs: PositionalFieldSpecs | None = Field(default=None, kw_only=True)
    input_type: InputType | None = Field(default=None, kw_only=True)

    def _input_type(self) -> InputType | None:
        return self.input_type

    def _target(self) -> object:
        """The user's function, class or instance, to tell which library it is from."""
        return None

    def _load(self) -> Callable[..., Any]:
        """What takes the inputs' values. Called once in each worker."""
        raise NotImplementedError

    def _is_random(self) -> bool:
        return True


class UserSource(Source):
    fields: PositionalFieldSpecs | None = Field(default=None, kw_only=True)

    def _load(self) -> Any:
        """Something with `__len__` and `__getitem__`, or else an iterable to be spooled."""
        raise NotImplementedError

    def _is_random(self) -> bool:
        return True
