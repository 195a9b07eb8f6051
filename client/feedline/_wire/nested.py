"""Values that hold others. One sample's list travels as a safetensors file of its own."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline._wire.tensors import Array, Tensor, read_tensors, write_tensors


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same dicts, tuples and lists, around what `function` makes of all else."""
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        members = [map_leaves(function, each) for each in value]
        return members if isinstance(value, list) else tuple(members)
    return function(value)


def pack_list(items: Any) -> bytes:
    """Also packs one sample's value of a member that is None in others."""
    tensors: dict[str, Tensor] = {}
    return b"".join(write_tensors(tensors, {"items": json.dumps(_outline(items, tensors))}))


def _outline(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case str() | None:
            return value
        case list():
            return [_outline(each, tensors) for each in value]
        case tuple():
            return {"tuple": [_outline(each, tensors) for each in value]}
        case dict():
            return {"dict": {key: _outline(each, tensors) for key, each in value.items()}}
    name, is_bytes = str(len(tensors)), isinstance(value, bytes)
    tensors[name] = Tensor.of(np.frombuffer(value, np.uint8) if is_bytes else value)
    return {"bytes" if is_bytes else "array": name}


def unpack_list(file: Array) -> Any:
    tensors, metadata = read_tensors(file)
    return _filled(json.loads(metadata["items"]), tensors)


def _filled(outline: Any, tensors: Mapping[str, Array]) -> Any:
    match outline:
        case list():
            return [_filled(each, tensors) for each in outline]
        case {"tuple": members}:
            return tuple(_filled(each, tensors) for each in members)
        case {"dict": members}:
            return {key: _filled(each, tensors) for key, each in members.items()}
        case {"array": name}:
            return np.require(tensors[name], requirements="A")
        case {"bytes": name}:
            return tensors[name].tobytes()
    return outline
