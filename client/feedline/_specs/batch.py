"""How samples are put together."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.base import Spec
from feedline._specs.field_spec import OpenShape
from feedline._specs.values import (
    AS_DOCUMENT,
    BatchSize,
    Count,
    FieldName,
    Fraction,
    expecting,
    listed,
    parsed_by,
)
from feedline._wire.address import Last

Collate = Literal["stack", "pad", "list"]
_Number = int | float
_Alpha = Annotated[float, Field(ge=0, le=1000)]


class MixSpec(Spec):
    mixup_alpha: _Alpha = 0.0
    cutmix_alpha: _Alpha = 0.0
    p: Fraction = 1.0
    num_classes: Annotated[int, Field(ge=1, le=1 << 24)] | None = None
    field: FieldName = "image"
    labels: FieldName = "label"

    @model_validator(mode="after")
    def _check_some_mixing(self) -> Self:
        if not (self.mixup_alpha or self.cutmix_alpha):
            raise ValueError("give mixup_alpha, cutmix_alpha or both")
        return self


class BatchSpec(Spec):
    _replaced_keys: ClassVar[Mapping[str, str]] = {
        "drop_last": "use last: drop",
        "drop_remainder": "use last: drop",
        **dict.fromkeys(("max_duration", "batch_duration"), "use max_seconds"),
        "pad_info": "use collate: pad, with pad_to and pad_value",
    }

    size: BatchSize = 1
    collate: Collate = "stack"
    last: Last = "keep"
    pad_value: Annotated[
        _Number | dict[FieldName, _Number], expecting("a number, or one for each field")
    ] = 0
    pad_to_multiple: Annotated[
        Count | dict[FieldName, Count | tuple[Count, ...]],
        expecting("a number, or one or a list for each field"),
    ] = 1
    pad_to: dict[FieldName, Annotated[OpenShape, BeforeValidator(listed)]] | None = None
    group_by: Literal["aspect", "length"] | None = None
    group_size: Count = 64
    mix: Annotated[MixSpec, parsed_by(MixSpec), AS_DOCUMENT] | None = None
    group_field: FieldName | None = None
    max_tokens: Count | None = None
    max_seconds: Annotated[float, Field(ge=0.001, le=1e9)] | None = None

    @property
    def _budget_key(self) -> str | None:
        """The key that sets each batch's size in place of `size`, if one does."""
        return "max_tokens" if self.max_tokens else "max_seconds" if self.max_seconds else None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        pads = (self.pad_value, self.pad_to_multiple, self.pad_to) != (0, 1, None)
        if pads and self.collate != "pad":
            raise ValueError("pad_value, pad_to_multiple and pad_to need collate: pad")
        if self.mix and self.collate != "stack":
            raise ValueError("mix needs collate: stack")
        if self.group_field and not self.group_by:
            raise ValueError("group_field needs group_by")
        if self.max_tokens and self.max_seconds:
            raise ValueError("give max_tokens or max_seconds, not both")
        if (budget := self._budget_key) and (self.group_by != "length" or self.collate == "stack"):
            raise ValueError(f"{budget} needs group_by: length, and collate: pad or list")
        if budget and self.last == "pad":
            raise ValueError(f"with {budget}, batches have no size for last: pad to fill up to")
        return self
