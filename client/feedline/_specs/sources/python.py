"""Sources that read a user's own Python objects."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from feedline._specs.user_bases import UserSource
from feedline._specs.values import LocalObject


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
