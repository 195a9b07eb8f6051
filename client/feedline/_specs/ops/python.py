"""The op that calls a user's own function."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from feedline._specs.op import FUNCTION
from feedline._specs.user_bases import UserOp
from feedline._specs.values import LocalObject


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

    def _target(self) -> object:
        return self.function

    def _load(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function
        return function
