"""Reads a record, in any of the usual forms, as the messages and tools that templates expect."""

import json
import re
import reprlib
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from feedline_service.core.failures import BadSampleError

Message = dict[str, Any]
SIDES = ("chosen", "rejected")
_PAIRS = (SIDES, ("preferred_output", "non_preferred_output"))
_LISTS = ("messages", "conversations", "conversation")
_QUESTIONS, _SOLE_ANSWERS = (
    ("instruction", "prompt", "question"),
    ("completion", "output", "response"),
)
_ANSWERS = (*_PAIRS[0], *_PAIRS[1], *_SOLE_ANSWERS)
BESIDE_MESSAGES = ("system", "tools", "functions", *_PAIRS[0], *_PAIRS[1], "completion")
KEYS = (*_LISTS, *BESIDE_MESSAGES, *_QUESTIONS, *_SOLE_ANSWERS, "input", "context", "history")
_MESSAGES_AS_TEXT = re.compile(
    r"""\s*\[\s*\{\s*["'](role|from|content)["']\s*:.*["'](role|value|content)["']""", re.DOTALL
)
_THOUGHTS = ("reasoning_content", "thinking", "reasoning")
"""Templates read the first or the second, so transformers gives them both."""
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response", "ipython"), "tool"),
    "human": "user",
}


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    answers: list[int]
    """The places of the assistant's messages that are meant to be learnt."""


def is_pair(keys: Any) -> bool:
    return any(all(key in keys for key in pair) for pair in _PAIRS)


def with_field(record: Mapping[str, Any], field: str) -> Mapping[str, Any]:
    """The record, with what it has under `field` as the conversation."""
    if field == "messages":
        return record
    if field not in record:
        raise BadSampleError(f"it has no key {field!r}")
    others = {key: each for key, each in record.items() if key not in (*_LISTS, *_ANSWERS)}
    return others | {"completion" if field in _ANSWERS else "messages": record[field]}


def conversations_in(record: Mapping[str, Any]) -> list[Conversation]:
    """One, or the two sides of a preference pair."""
    record = _present(record)
    if isinstance(record.get("input"), dict):  # Where OpenAI's preferences have their prompt.
        record |= record.pop("input")
    listed = [list(map(_message, _listed(record[key], key))) for key in _LISTS if key in record]
    keys: tuple[str, ...] = next((pair for pair in _PAIRS if {*pair} <= record.keys()), ())
    if listed and not keys and ("completion" not in record or _ends_answered(listed[0])):
        return [_conversation(record, [], listed[0])]
    if not (keys := keys or tuple(key for key in _SOLE_ANSWERS if key in record)[:1]):
        raise BadSampleError(
            f"it has {', '.join(list(record)[:12]) or 'no keys'}, and a conversation has messages, "
            "conversations, instruction and output, prompt and completion, or chosen and rejected"
        )
    if len(keys) == 1 and str(record.get("label")).lower() == "false":
        raise BadSampleError("its label marks the answer as a bad one; filter such records out")
    sides = [_said_by("assistant", record[key]) for key in keys]
    opening = _prompt(record) or next(iter(listed), [])
    if _repeats(opening, sides[0]):
        opening = []
    elif not opening or (_ends_answered(opening) and sides[0][0]["role"] == "assistant"):
        raise BadSampleError(f"it has no prompt that {keys[0]!r} could answer")
    if len(sides) == 2:  # What both begin with is prompt too.
        pairs = zip(sides[0][:-1], sides[1][:-1], strict=False)
        shared = [first for first, _ in takewhile(lambda two: two[0] == two[1], pairs)]
        opening, sides = opening + shared, [side[len(shared) :] for side in sides]
    elif keys == ("output",) and "history" in record:  # Alpaca's earlier answers are learnt too.
        opening, sides = [], [opening + sides[0]]
    return [_conversation(record, opening, side) for side in sides]


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    """A data frame writes NaN for what is missing."""
    return {key: each for key, each in values.items() if each is not None and each == each}


def _ends_answered(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant"


def _repeats(opening: list[Message], side: list[Message]) -> bool:
    """Whether the side is a whole conversation, which has any prompt within it."""
    said = [(message["role"], message.get("content")) for message in side]
    asks = any(role == "user" for role, _ in said)
    return asks and all((each["role"], each.get("content")) in said for each in opening)


def _conversation(
    record: Mapping[str, Any], opening: list[Message], rest: list[Message]
) -> Conversation:
    if not (messages := [dict(message) for message in (*opening, *rest)]):
        raise BadSampleError("it has no messages")
    if record.get("system") and messages[0]["role"] != "system":
        messages.insert(0, _message({"role": "system", "content": record["system"]}))
    places = range(len(messages))[len(messages) - len(rest) :]
    answers = [n for n in places if messages[n]["role"] == "assistant" and _is_learnt(messages[n])]
    return Conversation(messages, _tools(record.get("tools") or record.get("functions")), answers)


def _prompt(record: Mapping[str, Any]) -> list[Message]:
    asked = next((record[key] for key in _QUESTIONS if key in record), None)
    if asked is None:
        return []
    *earlier, last = _said_by("user", asked)
    if more := "\n".join(
        filter(None, (_text(record.get(key, "")) for key in ("input", "context")))
    ):
        last["content"] = "\n".join(filter(None, [last.get("content"), more]))
    rounds = _listed(record.get("history") or [], "history")
    if not all(isinstance(each, list) and len(each) == 2 for each in rounds):
        raise BadSampleError("its history is not a list of [question, answer]")
    turns = (turn for each in rounds for turn in zip(("user", "assistant"), each, strict=True))
    return [*(_message({"role": role, "content": text}) for role, text in turns), *earlier, last]


def _said_by(role: str, given: Any) -> list[Message]:
    """`given` is a text, a message, or a list of messages, which a table holds as JSON."""
    if isinstance(given, str) and _MESSAGES_AS_TEXT.match(given):
        given = parsed(given, "a list of messages")
    if isinstance(given, list) and given:
        return list(map(_message, given))
    return [_message(given if isinstance(given, dict) else {"role": role, "content": given})]


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadSampleError(f"a message has a role and content, and one is {reprlib.repr(given)}")
    message = _present(given)
    if "role" not in message and "from" in message:
        message |= {"role": message.pop("from"), "content": message.pop("value", None)}
    if (speaker := str(message.get("role")).strip().lower()) not in _ROLES:
        raise BadSampleError(  # Most templates would pass over the message in silence.
            f"a message has the role {reprlib.repr(message.get('role'))}, which is not system, "
            "user, assistant or tool"
        )
    message["role"] = _ROLES[speaker]
    if thoughts := [message[key] for key in _THOUGHTS if key in message]:
        message = {"thinking": thoughts[0], **message, "reasoning_content": thoughts[0]}
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if speaker == "function_call" and not calls:
        calls = message.pop("content", None)
    if calls:
        calls = parsed(calls, "a tool call")
        message["tool_calls"] = list(
            map(_as_function, calls if isinstance(calls, list) else [calls])
        )
    if message["role"] == "tool" and isinstance(message.get("content"), dict):
        message["content"] = json.dumps(message["content"], ensure_ascii=False)
    if "content" in message or not calls:
        message["content"] = _text(message.get("content"))
    return message


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if type(content) in (int, float) and content == content:  # As an answer to a sum often is.
        return str(content)
    if not isinstance(content, list):
        raise BadSampleError(f"a message's content is {reprlib.repr(content)}, and not text")
    for part in content:
        if not (isinstance(part, dict) and part.get("type") == "text"):
            raise BadSampleError(f"a message has a part that is not text: {reprlib.repr(part)}")
    return "".join(_text(part.get("text", part.get("value"))) for part in content)


def _is_learnt(message: Message) -> bool:
    weight = message.get("weight", message.get("loss_weight", message.get("train", 1)))
    if weight not in (0, 1):
        raise BadSampleError(
            f"an answer has the weight {reprlib.repr(weight)}; labels can say 0 or 1"
        )
    return bool(weight)


def _tools(given: Any) -> list[Any] | None:
    return [_as_function(tool, is_call=False) for tool in _listed(given or [], "tools")] or None


def _as_function(given: Any, is_call: bool = True) -> dict[str, Any]:
    """A tool, or a call of one, in OpenAI's present form."""
    is_bare = isinstance(given, dict) and "function" not in given
    whole = {"type": "function", "function": given} if is_bare else given
    function = whole.get("function") if isinstance(whole, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        what = "a tool call" if is_call else "a tool"
        raise BadSampleError(f"{what} names no function: {reprlib.repr(given)}")
    return dict(whole)


def _listed(given: Any, key: str) -> list[Any]:
    if not isinstance(given := parsed(given, repr(key)), list):
        raise BadSampleError(f"{key!r} is not a list")
    return given


def parsed(given: Any, what: str) -> Any:
    """Tables and ShareGPT's files hold such things as JSON text."""
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError) as error:
        raise BadSampleError(f"{what} is text, but not valid JSON: {error}") from None
