"""What a user declares about a field that Feedline cannot know by itself."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from feedline._specs.base import Spec
from feedline._specs.explain import misplaced
from feedline._specs.values import (
    AS_DOCUMENT,
    DTypeName,
    FieldName,
    Layout,
    SampleRate,
    Whole,
    dtype_name,
    parsed_by,
)

OpenShape = tuple[Annotated[Whole | None, BeforeValidator(lambda n: None if n == -1 else n)], ...]
"""null (or -1) marks an axis whose length is left open."""
Role = Literal["boxes", "masks", "keypoints", "instances", "mask"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx", "xyxy_inclusive"]
_TypeName = Literal[DTypeName, "text", "bytes", "file", "class"]


class FieldSpec(Spec):
    _replaced_keys: ClassVar[Mapping[str, str]] = {
        "normalized": "boxes are in pixels; multiply them by the image's size in an op of your own"
    }

    key: str | None = None
    dtype: Annotated[_TypeName, BeforeValidator(dtype_name)] | None = None
    shape: OpenShape | None = None
    layout: Layout | None = None
    role: Role | None = None
    image: FieldName = "image"
    flip_pairs: tuple[tuple[Whole, Whole], ...] | None = None
    kind: Literal["list", "tuple"] | None = None
    """Keeps what a user's own code gives as it is, even where it could be one array."""
    format: BoxFormat | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    sample_rate: SampleRate | None = None
    """Makes an array a waveform, with its samples along its last axis."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_for_boxes(cls, keys: Any) -> Any:
        if not (isinstance(keys, Mapping) and keys.get("format")):
            return keys
        usual = {"role": "boxes", "dtype": "float32", "shape": (None, 4)}
        return {**keys, **{key: usual[key] for key in usual if keys.get(key) is None}}

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        are_boxes = self.role == "boxes" and (self.shape or ())[1:] == (4,)
        if self.format and (not are_boxes or self.kind or self.dtype in ("text", "bytes", "bool")):
            raise ValueError("format is for numbers with role: boxes and shape: [null, 4]")
        return self

    @model_validator(mode="after")
    def _check_meaning(self) -> Self:
        if self.separator and not (self.dtype in (None, "text", "class") or "int" in self.dtype):
            raise ValueError(f"a separator parts classes, texts or whole numbers, not {self.dtype}")
        if self.sample_rate and (self.kind or self.dtype in ("text", "bytes", "file", "class")):
            raise ValueError("sample_rate is for an array of samples; a file states its own")
        if self.dtype == "file" and self.shape:
            raise ValueError("dtype: file reads one file for each sample, so it takes no shape")
        if (self.kind or self.format) and (word := self._for_tables()):
            raise ValueError(f"{word} cannot go with kind or format")
        return self

    def _for_tables(self) -> str | None:
        """What it says that only a table's reader can do."""
        if self.dtype in ("file", "class"):
            return f"dtype: {self.dtype}"
        return self.separator and "separator"


def _by_name(fields: Any) -> Any:
    """Takes a name, a list of names, or a map from each name to a stored key or a declaration."""
    if isinstance(fields, str):
        fields = [fields]
    if isinstance(fields, list | tuple) and all(isinstance(each, str | Mapping) for each in fields):
        maps = [{each: None} if isinstance(each, str) else each for each in fields]
        fields = {name: entry for each in maps for name, entry in each.items()}
        if len(fields) < sum(map(len, maps)):
            raise ValueError("a name is given twice")
    if not isinstance(fields, Mapping):
        return fields
    return {
        name: {"key": entry} if isinstance(entry, str) else entry or {}
        for name, entry in fields.items()
    }


TableFieldSpecs = Annotated[
    dict[FieldName, Annotated[FieldSpec, parsed_by(FieldSpec), AS_DOCUMENT]],
    Field(min_length=1),
    BeforeValidator(
        _by_name,
        json_schema_input_type=list[str | dict[str, Any]] | dict[str, str | dict[str, Any]],
    ),
]


def refuse_table_keys(fields: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
    for name, spec in fields.items():
        if word := spec._for_tables():
            raise misplaced(f"{word} is only for the fields of csv, jsonl and parquet", (name,))
    return fields


FieldSpecs = Annotated[TableFieldSpecs, AfterValidator(refuse_table_keys)]


def _in_order(fields: dict[str, FieldSpec]) -> list[Any]:
    return [{name: entry} if (entry := spec._document()) else name for name, spec in fields.items()]


PositionalFieldSpecs = Annotated[FieldSpecs, PlainSerializer(_in_order)]
"""They name a tuple's members, so they are written as a list: tools reorder a map's keys."""
