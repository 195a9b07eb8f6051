"""MindSpore's datasetSchema.json, as our own field declarations."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from feedline._errors import SpecError
from feedline._specs.documents import parse_document
from feedline._specs.explain import explain
from feedline._specs.field_spec import FieldSpec


class _Column(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = ""
    type: str
    rank: int
    shape: list[int] | None = None
    t_impl: Literal["cvmat", "flex"] | None = None


def read_schema(text: bytes, name: str) -> tuple[dict[str, FieldSpec], int | None]:
    """The fields, and the cap on rows."""
    try:
        document = parse_document(text, is_json=True)
        if not isinstance(document, dict) or not document.get("columns"):
            raise SpecError("it has no columns")
        if not isinstance(rows := document.get("numRows", 0), int):
            raise SpecError(f"numRows should be a whole number, got {rows!r}")
        return dict(map(_field, _entries(document["columns"]))), max(rows, 0) or None
    except ValidationError as failure:
        raise SpecError(
            f"{name}: a column's {explain(failure, _Column.model_fields, {})}"
        ) from None
    except SpecError as error:
        raise SpecError(f"{name}: {error}") from None


def _entries(columns: Any) -> list[tuple[str | None, Any]]:
    if isinstance(columns, dict):
        return list(columns.items())
    return [(None, column) for column in (columns if isinstance(columns, list) else [columns])]


def _field(entry: tuple[str | None, Any]) -> tuple[str, FieldSpec]:
    column = _Column.model_validate(entry[1])
    shape = [-1] * min(column.rank, 1) if column.shape is None else column.shape
    if column.type == "string":
        return entry[0] or column.name, FieldSpec(
            dtype="text", shape=() if shape == [1] else tuple(shape)
        )
    return entry[0] or column.name, FieldSpec._parse({"dtype": column.type, "shape": shape})
