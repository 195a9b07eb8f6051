"""The fields that a Parquet file's schema offers, with what Hugging Face adds to it."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from feedline_service.fields.field import Field, Shape
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES, TEXT


class Leaf(NamedTuple):
    path: tuple[str, ...]
    """A column's name, then those of the struct members within it."""
    field: Field | None
    """None if no field can hold it."""
    feature: dict[str, Any]
    """Hugging Face's description."""
    is_usual: bool = True
    blank_axes: int | None = None
    """If the file has only nulls and empty lists here, and so no type: how deep the lists are."""


def leaves_of(schema: Any) -> dict[str, Leaf]:
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        features = {}
    return {
        key: leaf
        for column in schema
        for key, leaf in _leaves((column.name,), column.type, (), features.get(column.name))
    }


def aliases_of(leaves: dict[str, Leaf]) -> dict[str, str]:
    """The only image is `image`, and the only class `label`, whatever their columns' names."""
    aliases = {}
    for name, kind in (("image", "Image"), ("label", "ClassLabel")):
        keys = [
            key
            for key, leaf in leaves.items()
            if leaf.feature.get("_type") == kind and leaf.field and not leaf.field.shape
        ]
        if len(keys) == 1 and name not in leaves:
            aliases[name] = keys[0]
    return aliases


def is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def leaf_for(key: str, leaves: dict[str, Leaf]) -> Leaf | None:
    """A blank stands for any members that it would have had."""
    blanks = (each for outer, each in leaves.items() if is_within(key, outer) and is_blank(each))
    return leaves.get(key) or next(blanks, None)


def is_blank(leaf: Leaf) -> bool:
    return leaf.blank_axes is not None


def filled_in(leaves: dict[str, Leaf], later: dict[str, Leaf]) -> dict[str, Leaf]:
    """Each blank gives way to what a later file has in its place."""
    filled: dict[str, Leaf] = {}
    for key, leaf in leaves.items():
        theirs = {k: each for k, each in later.items() if is_blank(leaf) and is_within(k, key)}
        filled |= theirs or {key: leaf}
    return filled


def is_list(kind: Any) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _leaves(
    path: tuple[str, ...], kind: Any, shape: Shape, feature: Any
) -> Iterator[tuple[str, Leaf]]:
    key, feature = ".".join(path), _within_lists(feature)
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(path, kind.storage_type, shape, feature)
    elif pa.types.is_dictionary(kind):
        yield from _leaves(path, kind.value_type, shape, feature)
    elif is_list(kind):
        side = getattr(kind, "list_size", None)
        yield from _leaves(path, kind.value_type, (*shape, side), feature)
    elif not pa.types.is_struct(kind):
        blank_axes = len(shape) if pa.types.is_null(kind) else None
        yield key, Leaf(path, _field_of(kind, shape), feature, not key.startswith("__"), blank_axes)
    elif sorted(member.name for member in kind) == ["bytes", "path"]:
        # How Hugging Face stores a file, be it an image or a sound.
        file, name = (_field_of(kind.field(part).type, shape) for part in ("bytes", "path"))
        yield key, Leaf((*path, "bytes"), file, feature)
        yield f"{key}.bytes", Leaf((*path, "bytes"), file, {}, is_usual=False)
        yield f"{key}.path", Leaf((*path, "path"), name, {}, is_usual=False)
    else:
        for member in kind:
            yield from _leaves((*path, member.name), member.type, shape, feature.get(member.name))


def _within_lists(feature: Any) -> dict[str, Any]:
    if isinstance(feature, list) and feature:
        return _within_lists(feature[0])
    if not isinstance(feature, dict):
        return {}
    is_wrapper = feature.get("_type") in ("List", "LargeList", "Sequence")
    return _within_lists(feature.get("feature")) if is_wrapper else feature


def _field_of(kind: Any, shape: Shape) -> Field | None:
    types = pa.types
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        # Not `to_pandas_dtype`, for which older releases of pyarrow need pandas.
        return Field(ARRAY, pa.array([], kind).to_numpy(zero_copy_only=False).dtype.name, shape)
    if types.is_decimal(kind):
        return Field(ARRAY, "float64", shape)
    if len(shape) > 1:
        return None
    if "binary" in str(kind) and not types.is_nested(kind):
        return Field(BYTES, shape=shape)
    if str(kind) in ("string", "large_string", "string_view") or (
        types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind)
    ):
        return Field(TEXT, shape=shape)
    return None
