"""Reads a record, in any of the usual forms, as the messages and tools that templates expect."""

import json
import reprlib
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from feedline_service.core.failures import BadSampleError

Message = dict[str, Any]
SIDES = ("chosen", "rejected")
_PAIRS = (SIDES, ("preferred_output", "non_preferred_output"))
_LISTS = ("messages", "conversations", "conversation")
BESIDE_MESSAGES = ("system", "tools", "functions", *_PAIRS[0], *_PAIRS[1])
KEYS = (
    *_LISTS,
    *BESIDE_MESSAGES,
    *("instruction", "input", "output", "history", "prompt", "question", "completion"),
)
_THOUGHTS = ("reasoning_content", "thinking", "reasoning")
"""Templates read the first or the second, so transformers gives them both."""
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response"), "tool"),
    "human": "user",
}


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    answers: list[int]
    """The places of the assistant's messages that are meant to be learnt."""


def is_pair(keys: Any) -> bool:
    return any(all(key in keys for key in pair) for pair in _PAIRS)


def conversations_in(record: Mapping[str, Any]) -> list[Conversation]:
    """One, or the two sides of a preference pair."""
    record = {key: value for key, value in record.items() if value is not None}
    if isinstance(record.get("input"), dict):  # Where OpenAI's preferences have their prompt.
        record |= record.pop("input")
    opening = _opening(record)
    if is_pair(record):
        sides = [_answer(record[key]) for pair in _PAIRS if pair[0] in record for key in pair][:2]
        if sides[0][0]["role"] != "assistant":  # Each side is a whole conversation.
            alike = takewhile(
                lambda two: two[0] == two[1], zip(sides[0][:-1], sides[1], strict=False)
            )
            opening = [first for first, _ in alike]
            sides = [side[len(opening) :] for side in sides]
    elif any(key in record for key in _LISTS):
        opening, sides = [], [opening]
    elif "instruction" in record and "output" in record:
        opening, sides = [], [opening + _answer(record["output"])]
    elif opening and "completion" in record:
        sides = [_answer(record["completion"])]
    else:
        raise BadSampleError(
            f"it has {', '.join(list(record)[:12]) or 'no keys'}, and a conversation has messages, "
            "conversations, instruction and output, prompt and completion, or chosen and rejected"
        )
    if is_pair(record) and not opening:
        raise BadSampleError("its two sides have no prompt, nor begin with the same message")
    return [_conversation(record, opening, side) for side in sides]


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


def _opening(record: Mapping[str, Any]) -> list[Message]:
    """All the messages that are not under a key for an answer."""
    for key in _LISTS:
        if key in record:
            return list(map(_message, _listed(record[key], key)))
    if "instruction" in record:
        parts = (_text(record.get(key, "")) for key in ("instruction", "input"))
        rounds = _listed(record.get("history") or [], "history")
        if not all(isinstance(each, list) and len(each) == 2 for each in rounds):
            raise BadSampleError("its history is not a list of [question, answer]")
        texts = [*(text for each in rounds for text in each), "\n".join(filter(None, parts))]
        roles = ("user", "assistant")
        return [_message({"role": roles[n % 2], "content": text}) for n, text in enumerate(texts)]
    prompt = record.get("prompt", record.get("question"))
    return [] if prompt is None else _said_by("user", prompt)


def _answer(given: Any) -> list[Message]:
    return _said_by("assistant", given)


def _said_by(role: str, given: Any) -> list[Message]:
    if isinstance(given, list) and given:
        return list(map(_message, given))
    return [_message(given if isinstance(given, dict) else {"role": role, "content": given})]


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadSampleError(f"a message has a role and content, and one is {reprlib.repr(given)}")
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message |= {"role": message.pop("from"), "content": message.pop("value", None)}
    if (speaker := str(message.get("role")).lower()) not in _ROLES:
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
    if "content" in message or not calls:
        message["content"] = _text(message.get("content"))
    return message


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if type(content) in (int, float):  # As an answer to a sum often is.
        return str(content)
    if not isinstance(content, list):
        raise BadSampleError(f"a message's content is {reprlib.repr(content)}, and not text")
    for part in content:
        if not (isinstance(part, dict) and part.get("type") == "text"):
            raise BadSampleError(f"a message has a part that is not text: {reprlib.repr(part)}")
    return "".join(_text(part.get("text", part.get("value"))) for part in content)


def _is_learnt(message: Message) -> bool:
    weight = message.get("weight", message.get("loss_weight", 1))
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
