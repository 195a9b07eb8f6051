"""Reads the text of a spec, YAML or JSON, into plain data."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from feedline._errors import SpecError

MAX_DEPTH = 64
MAX_VALUES = 1_000_000


def read_document(path: str | os.PathLike[str]) -> Any:
    file = Path(path)
    try:
        return parse_document(file.read_bytes(), is_json=file.suffix.lower() == ".json")
    except OSError as error:
        raise SpecError(f"cannot read {file}: {error.strerror}") from None
    except SpecError as error:
        raise SpecError(f"{file}: {error}") from None


def parse_document(text: bytes, *, is_json: bool) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_unique) if is_json else _load_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SpecError(f"not valid YAML at line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise SpecError(f"not valid {'JSON' if is_json else 'YAML'}: {reason}") from None
    except RecursionError:
        raise SpecError(f"the spec is nested more than {MAX_DEPTH} deep") from None
    _check_size(document)
    return document


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """Takes keys as they are typed: a class named `no` or `007` stays text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        _unique((key.value, None) for key in keys)
        for key in keys:
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


def _load_yaml(text: bytes) -> Any:
    loader = _Loader(text)
    root = loader.get_single_node()
    # Before construction, which would expand every alias that is merged with `<<`.
    _check_size(root)
    return root and loader.construct_document(root)


def _check_size(root: Any) -> None:
    level, values = [root], 0
    for _ in range(MAX_DEPTH):
        parents, level = level, []
        for parent in parents:
            children = _children(parent)
            values += len(children)
            if values > MAX_VALUES:
                raise SpecError(f"the spec has more than {MAX_VALUES:,} values, aliases expanded")
            level += children
    if level:
        raise SpecError(f"the spec is nested more than {MAX_DEPTH} deep")


def _children(value: Any) -> list[Any]:
    if isinstance(value, yaml.MappingNode):
        return [node for pair in value.value for node in pair]
    if isinstance(value, yaml.SequenceNode):
        return list(value.value)
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []
