"""Writes the pages in reference/ that are made from the code, and pipeline.schema.json.

With --check it writes nothing, and fails if a file is out of date. What the code does not say
comes from reference/notes.yaml.
"""

import argparse
import ast
import functools
import inspect
import json
import re
import sys
from pathlib import Path
from typing import get_type_hints

import yaml

import feedline
from feedline import ops, sources
from feedline._cli import _parser
from feedline._loading.options import LoaderOptions, checked_options
from feedline._specs.base import Spec
from feedline._specs.schema import pipeline_schema
from feedline_service.http.app import create_app

DOCS = Path(__file__).parent
NOTES = yaml.safe_load((DOCS / "reference/notes.yaml").read_text(encoding="utf-8"))
SCHEMA = pipeline_schema()
BANNER = "<!-- Made by `make docs` from the code and notes.yaml. Edit those, not this page. -->"
JARGON = ("filler", "fingerprint", "finishing", "spool")


# Markdown


def page(name, *blocks):
    """Its introduction points to the glossary for the jargon that the page uses."""
    body = "\n\n".join(block.strip() for block in blocks if block)
    words = [f"[{word}](../glossary.md#{word})" for word in JARGON if word in body.lower()]
    glossary = f"The glossary explains these words: {', '.join(words)}." if words else ""
    return "\n\n".join(filter(None, [BANNER, NOTES["pages"][name].strip(), glossary, body])) + "\n"


def table(header, rows):
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    used = [place for place in range(len(header)) if any(row[place] for row in cells)]
    lines = [f"| {' | '.join(row[place] for place in used)} |" for row in (header, *cells)]
    return "\n".join([lines[0], "|---" * len(used) + "|", *lines[1:]]) if cells else ""


def link(heading, file=""):
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}]({file}#{anchor})"


def required(meaning, key):
    return meaning or sys.exit(f"say what {key!r} means, in its code or docs/reference/notes.yaml")


def as_yaml(value):
    short = json.loads(
        json.dumps(value, default=str), parse_float=lambda text: round(float(text), 3)
    )
    return f"`{short}`" if short and isinstance(short, str) else f"`{json.dumps(short)}`"


# Ops, sources and the spec's keys

DEFINITIONS = {
    "Op": "[op](ops.md)",
    "Source": "[source](sources.md)",
    "BatchSpec": "[batch settings](spec.md#batch)",
    "MixSpec": "[mix settings](spec.md#batchmix)",
    "FieldSpec": "[declaration](spec.md#field-declarations)",
    "Condition": "[condition](spec.md#filter-conditions)",
    "JsonValue": "any value",
    "Vocabulary": "[vocabulary](ops.md#vocabulary)",
}


def alternatives(schema):
    """What a JSON Schema admits, in words, less null and the spellings that are only tolerated."""
    kind = schema.get("type")
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [DEFINITIONS.get(name, name)]
    if "anyOf" in schema or isinstance(kind, list):
        options = schema.get("anyOf") or [{"type": each} for each in kind]
        if "/FieldSpec" in json.dumps(options):
            return ["[names or declarations](../guides/datasets.md#pick-and-type-the-fields)"]
        words = [w for each in options if each.get("maxItems") != 1 for w in alternatives(each)]
        implied = {"null", "`-1`", "integer" if "number" in words else ""}
        return [word for word in dict.fromkeys(words) if word not in implied]
    if "enum" in schema or "const" in schema:
        return [as_yaml(value) for value in schema.get("enum") or [schema["const"]]]
    if "prefixItems" in schema:
        return [f"{len(schema['prefixItems'])} {takes(schema['prefixItems'][0])}s"]
    if kind == "array":
        return [f"list of {grouped(schema.get('items', {}))}"]
    if kind == "object":
        values = schema.get("additionalProperties")
        return [f"map to {grouped(values)}" if isinstance(values, dict) else "map"]
    return [{"string": "text", None: "any value"}.get(kind, kind)]


def either(words):
    return f"{', '.join(words[:-1])} or {words[-1]}" if words[1:] else words[0]


def takes(schema):
    words = alternatives(schema)
    single = [word for word in words if not word.startswith("list of ")]
    if single and {f"list of {either(single)}", f"list of ({either(single)})"} & set(words):
        return f"{either(single)}, or a list of them"
    return either(words)


def grouped(schema):
    return f"({takes(schema)})" if len(alternatives(schema)) > 1 else takes(schema)


def default_of(field):
    if field.is_required():
        return "required"
    return as_yaml(field.default._document() if isinstance(field.default, Spec) else field.default)


def spec_section(class_name, spec):
    fields = sorted(spec.model_fields.items(), key=lambda item: bool(item[1].kw_only))
    names = [name for name, field in fields if not field.kw_only]
    keywords = [name for name, field in fields if field.kw_only and name != "data"]
    module = "sources" if issubclass(spec, sources.Source) else "ops"
    call = f"`{module}.{class_name}({', '.join([*names, *['*'] * bool(keywords), *keywords])})`"
    key = f"{spec._noun}.{spec._name}" if hasattr(spec, "_name") else class_name
    known = SCHEMA["$defs"].get(key, {}).get("properties", {})  # Empty for local-only specs.
    rows = [
        (f"`{name}`", takes(known[name]) if known else "", default_of(field))
        for name, field in fields
        if name in names + keywords and name not in sources.Source.model_fields
    ]
    heading = f"`{spec._name if known and hasattr(spec, '_name') else class_name}`"
    parameters = table(("Parameter", "Takes", "Default"), rows)
    return heading, [f"## {heading}", call, inspect.getdoc(spec), parameters]


def family_page(name, module):
    members = [(each, getattr(module, each)) for each in module.__all__]
    sections = dict(
        spec_section(*member) for member in members if member[1] not in (ops.Op, sources.Source)
    )
    headings = sorted(sections, key=str.lower)
    contents = " · ".join(map(link, headings))
    return page(name, contents, *(block for each in headings for block in sections[each]))


def spec_page():
    blocks = []
    for heading, part in NOTES["spec"].items():
        schema = SCHEMA["$defs"][part["schema"]] if "schema" in part else SCHEMA
        rows = []
        for key, entry in schema["properties"].items():
            meaning = required(part["keys"].get(key) or entry.get("description"), key)
            default = "required" if key in schema.get("required", ()) else ""
            if "default" in entry and not isinstance(entry["default"], dict):
                default = as_yaml(entry["default"])
            rows.append((f"`{key}`", takes(entry), default, meaning))
        keys = table(("Key", "Takes", "Default", "Meaning"), rows)
        blocks += [f"## {heading}", part.get("text"), keys]
    return page("spec", *blocks)


# The Python API. It is read from the source, so that `feedline.torch` needs no torch.


@functools.cache
def names_in(module):
    """Each top-level name of a module of the client: its node, or the module that it is from."""
    path = Path(feedline.__file__).parents[1].joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    names = {}
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("feedline."):
            names |= {alias.name: node.module for alias in node.names}
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            names[node.name] = node
        elif isinstance(node, ast.Assign):
            names[ast.unparse(node.targets[0])] = node.value
    return names


def find(module, name):
    found = names_in(module).get(name)
    return find(found, name) if isinstance(found, str) else (module, found)


def annotation(module, node):
    """As it is written, with private aliases spelt out."""
    return re.sub(r"\b_\w+", lambda alias: annotation(*find(module, alias[0])), ast.unparse(node))


def signature(module, node, name):
    def parameter(argument, default=None, stars=""):
        text = stars + argument.arg
        text += f": {annotation(module, argument.annotation)}" if argument.annotation else ""
        return text + (f" = {ast.unparse(default)}" if default else "")

    given = node.args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = list(map(parameter, positional, defaults))
    if given.posonlyargs:
        parts.insert(len(given.posonlyargs), "/")
    if given.vararg or given.kwonlyargs:
        parts.append(parameter(given.vararg, stars="*") if given.vararg else "*")
    parts += map(parameter, given.kwonlyargs, given.kw_defaults)
    parts += [parameter(given.kwarg, stars="**")] if given.kwarg else []
    parts = [part for part in parts if part.partition(":")[0] not in ("self", "cls")]
    result = f" -> {annotation(module, node.returns)}" if node.name != "__init__" else ""
    name = f"async {name}" if isinstance(node, ast.AsyncFunctionDef) else name
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > 88:
        text = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```text\n{text}\n```"


def members(module, node):
    """Its methods and attributes, with a private base's first: name to (module, node, doc)."""
    found = {}
    for base in map(ast.unparse, node.bases):
        if base in names_in(module) and base not in feedline.__all__:
            found |= members(*find(module, base))
    for member, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
            if f"{member.name}.setter" not in map(ast.unparse, member.decorator_list):
                found[member.name] = module, member, ast.get_docstring(member)
        elif isinstance(member, ast.AnnAssign):
            doc = following.value.value if isinstance(following, ast.Expr) else None
            found[member.target.id] = module, member, doc
    return found


def is_method(node):
    return not isinstance(node, ast.AnnAssign) and "property" not in map(
        ast.unparse, node.decorator_list
    )


def explained(name, doc):
    return "\n\n".join(filter(None, [doc, NOTES["python"].get(name)]))


def class_section(name, module, node):
    own = members(module, node)
    loader = (
        members(*find("feedline", "Loader"))
        if name in ("Loader", "AsyncLoader", "TorchLoader")
        else {}
    )
    blocks = [f"## `{name}`"]
    if "__init__" in own and name not in NOTES["not constructed"]:
        blocks.append(signature(*own["__init__"][:2], name))
    blocks.append(explained(name, ast.get_docstring(node)))
    attributes, methods, alike = [], [], []
    for member, (home, child, doc) in own.items():
        if member.startswith("_") and not (member.endswith("__") and doc):
            continue
        same = member in loader and doc in (None, loader[member][2])
        if same and name != "Loader" and type(child) is type(loader[member][1]):
            alike.append(f"`{member}`")
        elif is_method(child):
            methods += [f"### `{name}.{member}`", signature(home, child, member)]
            methods.append(explained(f"{name}.{member}", doc))
        else:
            kind = annotation(home, getattr(child, "annotation", None) or child.returns)
            if kind != "NoReturn":  # That one exists only to refuse.
                attributes.append((f"`{member}`", f"`{kind}`", explained(f"{name}.{member}", doc)))
    if alike:
        blocks.append(f"These are as for {link('`Loader`')}: {', '.join(alike)}.")
    noun = "Key" if "TypedDict" in map(ast.unparse, node.bases) else "Attribute"
    return [*blocks, table((noun, "Type", "Meaning"), attributes), *methods]


def loader_options():
    defaults = checked_options({})
    rows = [
        (f"`{name}`", f"`{defaults.get(name)}`", required(NOTES["loader options"].get(name), name))
        for name in LoaderOptions.__annotations__
    ]
    options = table(("Option", "Default", "Meaning"), rows)
    return ["## `LoaderOptions`", NOTES["python"]["LoaderOptions"], options]


def python_page():
    exported = {
        name: find(module, name)
        for module in ("feedline", "feedline.torch")
        for name in ast.literal_eval(names_in(module)["__all__"])
    }
    loader = feedline.Loader
    returned = {
        kind.__name__: find(kind.__module__, kind.__name__)
        for method in (loader.stats, loader.verdict, loader.sampler.fget)
        for kind in [get_type_hints(method)["return"]]
    }
    sections, errors = {"LoaderOptions": loader_options()}, []
    for name, (module, node) in (exported | returned).items():
        if name.endswith("Error"):
            bases = ", ".join(f"`{ast.unparse(base)}`" for base in node.bases)
            errors.append((f"`{name}`", bases, explained(name, ast.get_docstring(node))))
        elif isinstance(node, ast.ClassDef):
            sections[name] = class_section(name, module, node)
        elif node:  # The modules `ops` and `sources` have pages of their own.
            doc = explained(name, ast.get_docstring(node))
            home = "feedline" if name in feedline.__all__ else "feedline.torch"
            sections[name] = [f"## `{name}`", signature(module, node, f"{home}.{name}"), doc]
    names = list(dict.fromkeys([*NOTES["python order"], *sections]))
    contents = " · ".join([*(link(f"`{name}`") for name in names), link("Errors")])
    blocks = [block for name in names for block in sections[name]]
    errors = table(("Error", "Derives from", "Meaning"), errors)
    return page("python", contents, *blocks, "## Errors", errors)


# The command line


def flag_row(action):
    summary, variable = re.fullmatch(r"(.*?)(?: \[(\w+)\])?", action.help % vars(action)).groups()
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    name = " ".join([*action.option_strings, value]).strip()
    return f"`{name}`", summary, f"`{variable}`" if variable else ""


def cli_page():
    (action,) = (each for each in _parser()._actions if each.choices)
    commands = {f"`feedline {name}`": parser for name, parser in action.choices.items()}
    blocks = [table(("Command", "Does"), [(link(n), p.description) for n, p in commands.items()])]
    for name, parser in commands.items():
        arguments = [
            {"?": "[{}]", "*": "[{} ...]"}.get(each.nargs, "{}").format(flag_row(each)[0][1:-1])
            for each in parser._actions
            if not each.option_strings
        ]
        usage = " ".join([parser.prog, *arguments, "[FLAGS]"])
        blocks += [f"## {name}", f"```text\n{usage}\n```"]
        blocks.append(" ".join(filter(None, [parser.description, parser.epilog])))
        positional, options, *groups = parser._action_groups
        own = [each for each in options._group_actions if each.dest != "help"]
        header = ("Argument", "Meaning", "Variable")
        blocks.append(table(header, map(flag_row, positional._group_actions + own)))
        for group in groups:
            text = [group.description, NOTES["flag groups"].get(group.title)]
            blocks.append(" ".join([f"**{group.title.capitalize()}.**", *filter(None, text)]))
            blocks.append(table(header, map(flag_row, group._group_actions)))
    return page("cli", *blocks)


# HTTP


def query_row(parameter):
    name, schema = parameter["name"], parameter["schema"]
    default = as_yaml(schema["default"]) if "default" in schema else ""
    return (
        f"`{name}`",
        takes(schema),
        default,
        required(parameter.get("description") or NOTES["query"].get(name), name),
    )


def http_page():
    document = create_app(None, None).openapi()
    routes = {
        f"`{method.upper()} {path}`": operation
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    queries = {
        name: [query_row(each) for each in operation.get("parameters", ()) if each["in"] == "query"]
        for name, operation in routes.items()
    }
    summaries = {
        name: required(NOTES["routes"].get(name.strip("`")) or operation.get("description"), name)
        for name, operation in routes.items()
    }
    shared = queries["`GET /v1/pipelines/{name}/batches/{step}`"]
    header = ("Parameter", "Takes", "Default", "Meaning")
    blocks = [table(("Route", "Does"), [(link(name), summaries[name]) for name in routes])]
    blocks += ["## Batch parameters", NOTES["http"]["batch parameters"], table(header, shared)]
    for name, operation in routes.items():
        blocks += [f"## {name}", summaries[name], NOTES["route details"].get(name.strip("`"))]
        rows = queries[name]
        if all(row in rows for row in shared):
            rows = [row for row in rows if row not in shared]
            blocks.append(
                f"It takes the [batch parameters](#batch-parameters){', and these' * bool(rows)}."
            )
        blocks.append(table(header, rows))
        lines = []
        if body := operation.get("requestBody"):
            lines.append(f"- Body: {' or '.join(f'`{media}`' for media in body['content'])}")
        for status, response in operation["responses"].items():
            words = [response["description"].removeprefix("Successful Response")]
            words += [f"`{media}`" for media in response.get("content", ())]
            if status != "default":
                lines.append(f"- {status}: {', '.join(filter(None, words)) or 'No content'}")
        blocks.append("\n".join(lines))
    description = document["components"]["schemas"]["Description"]
    rows = [
        (f"`{key}`", required(NOTES["description"].get(key) or entry.get("description"), key))
        for key, entry in description["properties"].items()
    ]
    blocks += ["## The description", description["description"], table(("Key", "Meaning"), rows)]
    return page("http", *blocks, "## Errors", NOTES["http"]["errors"])


def files():
    return {
        "reference/ops.md": family_page("ops", ops),
        "reference/sources.md": family_page("sources", sources),
        "reference/spec.md": spec_page(),
        "reference/python.md": python_page(),
        "reference/cli.md": cli_page(),
        "reference/http.md": http_page(),
        "pipeline.schema.json": json.dumps(SCHEMA, indent=1) + "\n",
    }


def holds(path, text):
    """JSON is compared by value, since pydantic's releases write a bound as 1000 or as 1000.0."""
    read = json.loads if path.suffix == ".json" else str
    return path.exists() and read(path.read_text(encoding="utf-8")) == read(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    stale = {name: text for name, text in files().items() if not holds(DOCS / name, text)}
    if check and stale:
        sys.exit(f"out of date: {', '.join(stale)}; run `make docs`")
    for name, text in stale.items():
        (DOCS / name).write_text(text, encoding="utf-8")
