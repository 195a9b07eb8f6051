"""Finds out how a template writes answers and tool calls, by trying it on made-up conversations."""

import contextlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from feedline_service.core.failures import BadSampleError
from feedline_service.media.chat.conversations import Message, parsed
from feedline_service.media.chat.rendering import Rendered, Template

_ROLES = ("user", "assistant")
_TALK = [{"role": _ROLES[number % 2], "content": f"Quokka{number}"} for number in range(4)]
_FUNCTION, _ARGUMENTS, _RESULT, _CALL_ID = "find_wombat", {"burrow": "deep"}, "Numbat", "a1b2c3d4e"
_PARAMETERS = {"type": "object", "properties": {"burrow": {"type": "string", "description": "Any"}}}
_TOOL = {"name": _FUNCTION, "description": "Finds", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _TOOL}]
_BLANKS: dict[str, Message] = {"absent": {}, "null": {"content": None}, "empty": {"content": ""}}


class UnsureError(Exception):
    """Says why an answer cannot be told from the text around it."""


@dataclass(frozen=True)
class Habits:
    blank: str = "empty"
    """How it takes the content of a message that only calls tools."""
    arguments: Literal["object", "text", "either"] = "either"
    """How it takes a call's."""
    headers: dict[str, list[str]] = field(default_factory=dict)
    """What may stand before an answer in its turn, longest first, after a `user` or a `tool`."""
    doubts: dict[str, str] = field(default_factory=dict)
    """In place of either's headers: why they could not be found."""

    def suited(self, message: Message) -> Message:
        """OpenAI's arguments are JSON text, which many templates would write as JSON once more."""
        if "tool_calls" not in message:
            return message
        calls = [
            call | {"function": self._suited(call["function"])} for call in message["tool_calls"]
        ]
        return _BLANKS[self.blank] | message | {"tool_calls": calls}

    def _suited(self, function: dict[str, Any]) -> dict[str, Any]:
        arguments = function.get("arguments") or {}
        if self.arguments == "object":
            arguments = parsed(arguments, "what a tool call has as arguments")
        elif self.arguments == "text" and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return function | {"arguments": arguments}


def habits_of(template: Template, *, needs_tools: bool) -> Habits:
    habits, headers, doubts = _with_calls(template), {}, {}
    talks: dict[str, tuple[list[Message], Any]] = {"user": (_TALK, _TOOLS if needs_tools else None)}
    if habits:
        talks["tool"] = _tool_talk(habits), _TOOLS
    for role, (talk, tools) in talks.items():
        try:
            headers[role] = _headers(template, talk, tools)
        except (UnsureError, BadSampleError) as error:
            doubts[role] = str(error)
    return replace(habits or Habits(), headers=headers, doubts=doubts)


def _tool_talk(habits: Habits) -> list[Message]:
    function = {"name": _FUNCTION, "arguments": _ARGUMENTS}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return [
        *_TALK[:3],
        habits.suited({"role": "assistant", "tool_calls": [call]}),
        {"role": "tool", "tool_call_id": _CALL_ID, "name": _FUNCTION, "content": _RESULT},
        _TALK[3],
    ]


def _with_calls(template: Template) -> Habits | None:
    """The first way of giving it a call in which that comes out right."""

    def works(habits: Habits) -> bool:
        with contextlib.suppress(BadSampleError):
            text = template.render(_tool_talk(habits), _TOOLS).text.partition("Quokka2")[2]
            return "deep" in text and '\\"' not in text and "{'" not in text and "None" not in text
        return False

    forms: tuple[Any, ...] = ("object", "text")
    for blank in _BLANKS:
        if good := [form for form in forms if works(Habits(blank, form))]:
            return Habits(blank, "either" if len(good) > 1 else good[0])
    return None


def turn_of(rendered: Rendered, place: int) -> tuple[int, str]:
    """Where a message's text starts, and that text, less the white space at its end."""
    if len(spans := rendered.turns.get(place, [])) != 1:
        raise UnsureError("it does not write each answer in one round of a loop over the messages")
    start, end = spans[0]
    return start, rendered.text[start:end].rstrip()


def _headers(template: Template, talk: list[Message], tools: Any) -> list[str]:
    """A header is what the model is given, and so what the template writes to prompt an answer."""
    rendered, asking = template.render(talk, tools), talk[:-1]
    plain, prompting = (template.render(asking, tools, prompts=each) for each in (False, True))
    end = max((end for spans in plain.turns.values() for _, end in spans), default=0)
    if prompting.text[:end] != plain.text[:end]:
        raise UnsureError("it rewrites the conversation to prompt an answer")
    prompt, headers = prompting.text[end:], set()
    if turn_of(rendered, 2)[1].lstrip().startswith(talk[2]["content"]):
        raise UnsureError("it writes the user's header along with the answer before it")
    for place in (place for place, message in enumerate(talk) if message["role"] == "assistant"):
        turn, answer = turn_of(rendered, place)[1], talk[place].get("content")
        if any(
            other in turn for each in talk if (other := each.get("content")) and other != answer
        ):
            raise UnsureError("it writes other messages along with an answer")
        if not answer or talk[place - 1]["role"] != talk[-2]["role"]:
            continue
        before, _, after = turn.partition(answer)
        if not after:
            raise UnsureError("it writes no end token after an answer")
        if not (prompt.startswith(before) or before.startswith(prompt)) or (
            before.strip() and not prompt.strip()
        ):
            raise UnsureError("what it writes before an answer is not what it prompts one with")
        headers.add(min(prompt, before, key=len))
    return sorted(headers | {prompt}, key=len, reverse=True)
