"""What users can name: in Python, in a spec, on the command line and over HTTP.

A release records its own with `python -m support.surface > FILE`, run in its tests/ folder. So that
any commit can run this, it takes nothing from Feedline's private modules.

A surface maps each name to what is known of it, such as its `parameters`. Flags, query parameters
and a document's keys count as keyword-only parameters, so that one comparison serves for all.
"""

import inspect
import json
import re
import tempfile
import typing
from inspect import Parameter

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import feedline
from feedline import Pipeline, ops, sources
from support import servers

POSITIONAL, KEYWORD = "positional_or_keyword", "keyword_only"
_HAS_A_PLACE = ("positional_only", POSITIONAL, "var_positional")
_PROTOCOLS = ("call", "len", "iter", "aiter", "enter", "exit", "aenter", "aexit")


def surface(server):
    return {
        **python_surface(),
        **document_surface(server.get("/v1/schema").json()),
        **command_surface(),
        **http_surface(server.get("/openapi.json").json()),
    }


def python_surface():
    found = {}
    for module in (feedline, ops, sources):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                found[path] = _class(value)
                found |= {f"{path}.{member}": facts for member, facts in _members(value)}
            else:
                found[path] = {"parameters": _parameters(value)} if callable(value) else {}
    return found


def document_surface(schema):
    """The parts of a spec that are dicts in Python, such as `batch`, and what a server runs."""
    found = {}
    for name, part in {"pipeline": schema, **schema["$defs"]}.items():
        if name.startswith(("op.", "source.")):  # Their classes have the parameters.
            found[f"document {name}"] = {}
        elif "properties" in part and "allOf" not in part:
            # A nested part's default lists that part's keys, which may grow.
            keys = {key: {} if "$ref" in each else each for key, each in part["properties"].items()}
            required = part.get("required", ())
            parameters = [_key(key, each, key in required) for key, each in keys.items()]
            found[f"document {name}"] = {"parameters": parameters}
    return found


def command_surface():
    overview = _help()
    found = {"command feedline": {"parameters": _flags(overview)}}
    for name in re.findall(r"^    ([a-z][\w-]*)", overview, re.MULTILINE):
        text = _help(name)
        found[f"command feedline {name}"] = {"parameters": _arguments(text) + _flags(text)}
    return found


def http_surface(openapi):
    return {
        f"route {method.upper()} {path}": {
            "parameters": [
                _key(each["name"], each["schema"], each.get("required"))
                for each in operation.get("parameters", ())
                if each["in"] == "query"
            ]
        }
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def breaks(released, current):
    """A sentence for each way in which what was written for `released` could fail on `current`."""
    found = []
    for name, before in released.items():
        if (now := current.get(name)) is None:
            found.append(f"{name} is gone")
            continue
        if before.get("document_name") not in (None, now.get("document_name")):
            found.append(f"{name} is no longer {before['document_name']} in documents")
        found += [
            f"{name} is no longer a {base}"
            for base in before.get("bases", ())
            if base not in now.get("bases", ())
        ]
        if ("parameters" in before) != ("parameters" in now):
            found.append(f"{name} changed whether it is called")
        elif "parameters" in before:
            faults = _parameter_breaks(before["parameters"], now["parameters"])
            found += [f"{name}: {fault}" for fault in faults]
    return found


def _parameter_breaks(released, current):
    before, now = ({each["name"]: each for each in side} for side in (released, current))
    places_before, places_now = (
        [each["name"] for each in side if each["kind"] in _HAS_A_PLACE]
        for side in (released, current)
    )
    for name, old in before.items():
        if (new := now.get(name)) is None:
            yield f"{name} is gone"
            continue
        widened = new["kind"] == POSITIONAL and old["kind"] in ("positional_only", KEYWORD)
        if new["kind"] != old["kind"] and not widened:
            yield f"{name} was {old['kind']}, and is {new['kind']}"
        elif name in places_before and places_before.index(name) != places_now.index(name):
            yield f"{name} moved from place {places_before.index(name)} to {places_now.index(name)}"
        if "default" in old and _default(old) != _default(new):
            yield f"the default of {name} was {_default(old)}, and is {_default(new)}"
    for name, new in now.items():
        if name not in before and "default" not in new and not new["kind"].startswith("var_"):
            yield f"{name} is new, and has no default"


def _default(parameter):
    """As JSON, since to Python 0, 0.0 and False are equal."""
    return json.dumps(parameter["default"], sort_keys=True) if "default" in parameter else "gone"


def _class(cls):
    public = [getattr(feedline, name) for name in feedline.__all__] + [ops.Op, sources.Source]
    bases = [base for base in cls.__mro__[1:-1] if base in public or base.__module__ == "builtins"]
    facts = {"bases": [base.__name__ for base in bases]} if bases else {}
    if issubclass(cls, BaseModel):
        if name := _document_name(cls):
            facts["document_name"] = name
        facts["parameters"] = [_spec_parameter(*each) for each in cls.model_fields.items()]
        facts["parameters"].sort(key=lambda each: each["kind"] == KEYWORD)
    elif inspect.isfunction(cls.__init__):
        facts["parameters"] = _parameters(cls.__init__)[1:]
    return facts


def _document_name(cls):
    if cls in (ops.Op, sources.Source) or not issubclass(cls, ops.Op | sources.Source):
        return None
    if issubclass(cls, sources.Source):
        return Pipeline(cls.model_construct()).to_dict()["source"]["type"]
    return Pipeline(sources.Text("a")).map([cls.model_construct()]).to_dict()["transforms"][0]["op"]


def _spec_parameter(name, field):
    parameter = {"name": name, "kind": KEYWORD if field.kw_only else POSITIONAL}
    if not field.is_required():
        parameter["default"] = _plain(field.get_default(call_default_factory=True))
    return parameter


def _members(cls):
    """Methods, properties and declared attributes, less those of Python and of pydantic."""
    own = [base for base in cls.__mro__ if base.__module__.split(".")[0] == "feedline"]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names -= set(getattr(cls, "model_fields", ()))
    for name in sorted(names):
        if not name.startswith(("_", "model_")) or name in (f"__{each}__" for each in _PROTOCOLS):
            member = getattr(cls, name, None)
            takes_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
            yield name, {"parameters": _parameters(member)[takes_self:]} if callable(member) else {}


def _parameters(function):
    found = []
    for each in inspect.signature(function).parameters.values():
        kind = each.kind.name.lower()
        if each.kind == Parameter.VAR_KEYWORD and (options := _unpacked(function, each)):
            found += [_key(name, {}, False) for name in options]
        elif kind.startswith("var_"):  # No caller can write their names.
            found.append({"name": "*" if kind == "var_positional" else "**", "kind": kind})
        else:
            default = {} if each.default is each.empty else {"default": _plain(each.default)}
            found.append({"name": each.name, "kind": kind, **default})
    return found


def _unpacked(function, parameter):
    """The keys of `**options: Unpack[Options]`."""
    hint = parameter.annotation
    if isinstance(hint, str):
        hint = typing.get_type_hints(function)[parameter.name]
    if typing.get_origin(hint) is typing.Unpack:
        return list(typing.get_args(hint)[0].__annotations__)
    return []


def _plain(value):
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    return to_jsonable_python(value)


def _key(name, schema, required):
    default = {} if required else {"default": schema.get("default")}
    return {"name": name, "kind": KEYWORD, **default}


def _help(*command):
    run = servers.feedline(*command, "--help", COLUMNS="10000", NO_COLOR="1")
    assert run.returncode == 0, run.stderr
    return run.stdout


def _arguments(text):
    """From the usage line, where those that may be left out are in brackets."""
    usage = re.sub(r"\[-[^]]*\]", "", text.splitlines()[0])
    return [
        {"name": name, "kind": "positional_only", **({"default": None} if optional else {})}
        for optional, name in re.findall(r"(\[?)(\w+)", usage)[3:]
    ]


def _flags(text):
    """Which flags there are. Their defaults are prose here, and are not recorded."""
    lines = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    required = re.findall(r" (--?[\w-]+)", re.sub(r"\[[^]]*\]", "", text.splitlines()[0]))
    flags = (flag for line in lines for flag in re.findall(r"(?<!\S)--?[\w-]+", line))
    return [_key(flag, {}, flag in required) for flag in flags]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, servers.Server(roots=[root], workers=1) as running:
        entries = surface(running).items()
    print("{", ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries), "}", sep="\n")
