"""Renders a chat template as transformers does, and notes which text each message gave.

Calls that write nothing are put into the template's loops, and each notes how much text has come so
far. So the text is untouched, however the template rewrites earlier turns.
"""

import datetime
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from feedline._errors import SpecError
from feedline_service.core.failures import BadSampleError
from feedline_service.media.chat.conversations import Message

Span = tuple[int, int]
_TURN, _MARKED = "feedline_turn", "feedline_marked"
_MOST_LETTERS = 1 << 28


class Rendered(NamedTuple):
    text: str
    turns: dict[int, list[Span]]
    """For a message's place: the text of each round of a loop that was about it, and wrote any."""
    marked: list[Span]
    """What lay between the template's own `generation` tags."""


class Template:
    def __init__(self, source: str, variables: Mapping[str, Any], today: datetime.date) -> None:
        environment = _environment(today)
        try:
            tree = environment.parse(source)
            self.names = meta.find_undeclared_variables(tree)
            """The variables that it reads."""
            self._template = environment.from_string(_NotingTurns().visit(tree))
        except jinja2.TemplateSyntaxError as error:
            raise SpecError(f"the template is not Jinja, at line {error.lineno}: {error}") from None
        self._variables = {"documents": None, **variables}
        self.has_markers = _MARKED in self.names

    def render(
        self, messages: list[Message], tools: Any = None, *, prompts: bool = False
    ) -> Rendered:
        """If it `prompts`, it ends with what makes the model answer."""
        notes = _Notes(messages)
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompts}
        given |= {_TURN: notes.begin_turn, _MARKED: notes.mark}
        pieces = []
        try:
            for piece in self._template.generate(self._variables | given):
                pieces.append(piece)
                notes.written += len(piece)
                if notes.written > _MOST_LETTERS:
                    _refuse(f"it gives more than {_MOST_LETTERS:,} letters")
        except jinja2.exceptions.SecurityError as error:
            raise SpecError(f"the template does what the sandbox forbids: {error}") from None
        except Exception as error:
            raise BadSampleError(f"the template fails on it: {str(error) or repr(error)}") from None
        text = "".join(pieces)
        if any(not text.startswith(marked, start) for start, marked in notes.marked):
            raise BadSampleError(
                "the template changes text after its generation tags have marked it"
            )
        return Rendered(text, notes.turns, [(at, at + len(each)) for at, each in notes.marked])


class _Notes:
    def __init__(self, messages: list[Message]) -> None:
        self._places = {id(message): place for place, message in enumerate(messages)}
        self._place: int | None = None
        self.written = self._since = 0
        self.turns: dict[int, list[Span]] = {}
        self.marked: list[tuple[int, str]] = []

    def begin_turn(self, item: object = None) -> None:
        if self._place is not None and self.written > self._since:
            self.turns.setdefault(self._place, []).append((self._since, self.written))
        self._place, self._since = self._places.get(id(item)), self.written

    def mark(self, caller: Callable[[], str]) -> str:
        self.marked.append((self.written, text := caller()))
        return text


def _call(name: str, *arguments: nodes.Expr) -> nodes.Call:
    return nodes.Call(nodes.Name(name, "load"), list(arguments), [], None, None)


class _NotingTurns(NodeTransformer):
    """Only in the outermost loops, and not where text is gathered to be written later."""

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop.body.insert(0, nodes.ExprStmt(_call(_TURN, nodes.Name(loop.target.name, "load"))))
        return [loop, nodes.ExprStmt(_call(_TURN))]

    def visit_Macro(self, node: nodes.Node) -> nodes.Node:
        return node

    visit_AssignBlock = visit_CallBlock = visit_FilterBlock = visit_Macro


class _Markers(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(_call(_MARKED), [], [], body).set_lineno(line)


def _environment(today: datetime.date) -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Markers, loopcontrols]
    )
    del environment.filters["random"], environment.globals["lipsum"]  # They draw.
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": today.strftime}
    return environment


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape HTML, and sort the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
