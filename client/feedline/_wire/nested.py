"""Values that hold others. One sample's list travels as a safetensors file of its own."""

import json
from collections.abc import Callable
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


def pack_list(items: list[Any]) -> bytes:
    tensors: dict[str, Tensor] = {}

    def outline(value: Any) -> Any:
        match value:
            case str():
                return value
            case list():
                return list(map(outline, value))
            case tuple():
                return {"tuple": list(map(outline, value))}
            case dict():
                return {"dict": {key: outline(each) for key, each in value.items()}}
        name, is_bytes = str(len(tensors)), isinstance(value, bytes)
        tensors[name] = Tensor.of(np.frombuffer(value, np.uint8) if is_bytes else value)
        return {"bytes" if is_bytes else "array": name}

    return b"".join(write_tensors(tensors, {"items": json.dumps(outline(items))}))


def unpack_list(file: Array) -> Any:
    tensors, metadata = read_tensors(file)

    def filled(outline: Any) -> Any:
        match outline:
            case list():
                return list(map(filled, outline))
            case {"tuple": members}:
                return tuple(map(filled, members))
            case {"dict": members}:
                return {key: filled(each) for key, each in members.items()}
            case {"array": name}:
                return np.require(tensors[name], requirements="A")
            case {"bytes": name}:
                return tensors[name].tobytes()
        return outline

    return filled(json.loads(metadata["items"]))
