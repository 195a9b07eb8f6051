"""Writes reference.md and pipeline.schema.json from the specs, or with --print shows the first."""

import inspect
import json
import sys
from pathlib import Path

from feedline import ops, sources
from feedline._specs.base import Spec
from feedline._specs.schema import pipeline_schema

HEAD = """\
# Sources and ops

Generated from the specs by `make_reference.py`. Parameters are in Python's positional order, with
their defaults. Every source also takes `limit`, which keeps its first so many samples, and an op
takes `field` to name what it works on. A server's `/v1/ops` gives each op's JSON Schema.
"""


def parameter(spec: type[Spec], name: str) -> str:
    field = spec.model_fields[name]
    if field.is_required():
        return f"`{name}`"
    default = field.default._document() if isinstance(field.default, Spec) else field.default
    text = json.dumps(json.loads(json.dumps(default), parse_float=lambda n: round(float(n), 3)))
    choices = spec.model_json_schema()["properties"][name].get("enum", ())
    others = ", ".join(str(choice) for choice in choices if choice != default)
    return f"`{name}={text}`".replace('"', "") + (f" (or {others})" if others else "")


def row(title: str, spec: type[Spec]) -> str:
    common = {"limit", "data"} | (
        {"field"} if getattr(spec.model_fields.get("field"), "kw_only", 0) else set()
    )
    parameters = ", ".join(
        parameter(spec, name) for name in spec.model_fields if name not in common
    )
    return f"| {title} | {parameters} | {' '.join(inspect.getdoc(spec).split())} |\n"


def table(heading: str, module: object) -> str:
    text = f"\n## {heading}\n\n| Name | Parameters | |\n|---|---|---|\n"
    for class_name in module.__all__:
        spec = getattr(module, class_name)
        if spec not in (ops.Op, sources.Source):
            named = hasattr(spec, "_name") and not spec._local_only
            text += row((f"`{spec._name}`<br>" if named else "") + f"`{class_name}`", spec)
    return text


if __name__ == "__main__":
    page = HEAD + table("Sources", sources) + table("Ops", ops)
    if "--print" in sys.argv:
        print(page, end="")
    else:
        Path(__file__).with_name("reference.md").write_text(page)
        schema = json.dumps(pipeline_schema(), indent=1)
        Path(__file__).with_name("pipeline.schema.json").write_text(schema + "\n")
