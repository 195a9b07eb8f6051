"""Specs that carry users' own Python."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.field_spec import PositionalFieldSpecs
from feedline._specs.op import FUNCTION, Op
from feedline._specs.source import Source
from feedline._specs.values import FieldName, LocalObject, listed

Inputs = Annotated[tuple[FieldName, ...], BeforeValidator(listed)]


class UserOp(Op):
    field: FieldName | None = Field(default=None, kw_only=True)
    inputs: Inputs | None = Field(default=None, kw_only=True)
    outputs: PositionalFieldSpecs | None = Field(default=None, kw_only=True)

    def _load(self) -> Callable[..., Any]:
        """What takes the inputs' values. Called once in each worker."""
        raise NotImplementedError

    def _is_random(self) -> bool:
        return True


class Function(UserOp, name=FUNCTION):
    """Calls any Python callable, in `feedline.local`. A bare callable in a chain means the same."""

    _local_only: ClassVar[bool] = True

    function: LocalObject
    version: str = Field(default="", kw_only=True)
    deterministic: bool = Field(default=False, kw_only=True, exclude=True)

    @model_validator(mode="after")
    def _check_callable(self) -> Self:
        if isinstance(self.function, type) or not callable(self.function):
            raise ValueError(f"expected a function or a callable instance, got {self.function!r}")
        return self

    def _code_version(self) -> str:
        return self.version

    def _is_random(self) -> bool:
        return not self.deterministic

    def _load(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function
        return function


class UserSource(Source):
    fields: PositionalFieldSpecs | None = Field(default=None, kw_only=True)

    def _load(self) -> Any:
        """Something with `__len__` and `__getitem__`, or else an iterable to be spooled."""
        raise NotImplementedError

    def _is_random(self) -> bool:
        return True


class Dataset(UserSource, name="dataset"):
    """Any object with `__len__` and `__getitem__`, in `feedline.local`."""

    _local_only: ClassVar[bool] = True

    dataset: LocalObject
    deterministic: bool = Field(default=False, kw_only=True, exclude=True)

    def _is_random(self) -> bool:
        return not self.deterministic

    def _load(self) -> Any:
        return self.dataset


class Generator(UserSource, name="generator"):
    """What a callable yields, spooled once, in `feedline.local`."""

    _local_only: ClassVar[bool] = True

    function: LocalObject

    @model_validator(mode="after")
    def _check_callable(self) -> Self:
        if not callable(self.function):
            raise ValueError("expected the function itself, not its result; leave out the ()")
        return self

    def _load(self) -> Any:
        return iter(self.function())

    def _for_reading(self) -> Self:
        return self.model_copy(update={"function": None})
