"""Reads the text of a spec, YAML or JSON, into plain data."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from feedline._errors import SpecError

MAX_DEPTH = 64
_TOO_DEEP = f"the spec is nested more than {MAX_DEPTH} deep"
_OWN_FILE_BYTES = 64 << 20
_BYTES_A_VALUE = 8  # Beside its text, since many short values cost more than one long one.
_LONGEST_HINTED = 1000
_LAST_COMMA = re.compile(r",\s*[]}]")
_PASTING_SLIPS = {
    "^```": "is a Markdown fence; remove it",
    "[\xa0\u2007\u200b\u202f\u3000]": "has a no-break or invisible space; retype it",
    "[\u2018\u2019\u201c\u201d]": "has curly quotes; use straight ones",
}
_BACKSLASH = {r'"[^"]*\\[^"\\/nt]': "has a backslash in quotes; write paths with /"}
_YAML_SLIPS = {
    **_PASTING_SLIPS,
    r"^ *\t": "is indented with a tab; use spaces",
    r"path: *[^'\" ]*(\{[^ ]*\}|\[[^ ]*\]|\?)|path: *\*": "has a pattern; put the path in quotes",
    **_BACKSLASH,
}
_JSON_SLIPS = {
    **_PASTING_SLIPS,
    r"(^|\s)(//|/\*|#)": "has a comment, which JSON does not allow; YAML does",
    **_BACKSLASH,
}


def read_document(path: str | os.PathLike[str]) -> Any:
    file = Path(path)
    try:
        return parse_document(file.read_bytes(), is_json=file.suffix.lower() == ".json")
    except OSError as error:
        raise SpecError(f"cannot read {file}: {error.strerror}") from None
    except SpecError as error:
        raise SpecError(f"{file}: {error}") from None


def parse_document(text: bytes, *, is_json: bool, max_bytes: int = _OWN_FILE_BYTES) -> Any:
    try:
        document = (
            json.loads(text, object_pairs_hook=_unique) if is_json else _load_yaml(text, max_bytes)
        )
    except SpecError:
        raise
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may see it first.
            raise SpecError(_TOO_DEEP) from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        marks = filter(None, (error.problem_mark, error.context_mark))
        hint = _hint(text, [mark.line for mark in marks], _YAML_SLIPS)
        raise SpecError(f"not valid YAML at line {line}: {error.problem}{hint}") from None
    except json.JSONDecodeError as error:
        # Pythons differ on whether the fault is at the comma or at the bracket after it.
        comma = error.doc.rfind(",", 0, error.pos + 1)
        is_last = comma >= 0 and _LAST_COMMA.match(error.doc, comma)
        hint = "; JSON allows no comma after the last item" if is_last else ""
        hint = hint or _hint(text, [error.lineno - 1], _JSON_SLIPS)
        raise SpecError(f"not valid JSON: {error}{hint}") from None
    except RecursionError:
        raise SpecError(_TOO_DEEP) from None
    except Exception as error:  # PyYAML raises many types for a value that belies its tag.
        reason = " ".join(str(error).split())
        raise SpecError(f"not valid {'JSON' if is_json else 'YAML'}: {reason}") from None
    _check_depth(document)
    return document


def _hint(text: bytes, numbers: Iterable[int], slips: Mapping[str, str]) -> str:
    """What a person has likely done on these lines, which a parser's message seldom says."""
    lines = text.splitlines()
    for number in numbers:
        line = b"".join(lines[number : number + 1])[:_LONGEST_HINTED].decode("utf-8-sig", "replace")
        for slip, hint in slips.items():
            if re.search(slip, line):
                return f"; line {number + 1} {hint}"
    return ""


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


if TYPE_CHECKING:
    _SafeLoader = yaml.SafeLoader
else:
    _SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):
    """Takes keys as they are typed: a class named `no` or `007` stays text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        _unique((key.value, None) for key in keys)
        for key in keys:
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


def _load_yaml(text: bytes, max_bytes: int) -> Any:
    _check_yaml(text, max_bytes)
    return yaml.load(text, _Loader)


def _check_yaml(text: bytes, max_bytes: int) -> None:
    """Measures the document from its events, so that a bomb is refused before it is built."""
    size = 0.0
    sizes: dict[str | None, float] = {}
    opened: list[tuple[str | None, float]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            sizes[event.anchor] = math.inf  # Until it ends, an alias to it is a cycle.
            size += _BYTES_A_VALUE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = own = len(event.value) + _BYTES_A_VALUE
            size += own
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > MAX_DEPTH or size == math.inf:
            raise SpecError(_TOO_DEEP)
        if size > max_bytes:
            raise SpecError(
                f"the spec has more than {max_bytes:,} bytes of values, aliases expanded"
            )


def _check_depth(root: Any) -> None:
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent)]
    if level:
        raise SpecError(_TOO_DEEP)


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()
