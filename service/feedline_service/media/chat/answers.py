"""A conversation's text, and the parts of it that are learnt."""

from collections.abc import Iterable, Iterator

from feedline_service.core.doubts import doubt
from feedline_service.core.failures import BadSampleError
from feedline_service.media.chat.conversations import Conversation, Message
from feedline_service.media.chat.habits import Habits, UnsureError, turn_of
from feedline_service.media.chat.rendering import Rendered, Span, Template

WAYS_OUT = "put {% generation %} tags around the answers in a copy of it, or set train_on: all"


def text_and_spans(
    conversation: Conversation, template: Template, habits: Habits, train_on: str
) -> tuple[str, list[Span]]:
    messages, answers = list(map(habits.suited, conversation.messages)), conversation.answers
    rendered = template.render(messages, conversation.tools)
    _doubt_what_is_lost(conversation, rendered.text)
    if train_on == "all":
        _check_calls(template, conversation, messages, range(len(messages)))
        return rendered.text, [(0, len(rendered.text))]
    spoken = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if train_on == "last":
        answers = [place for place in answers if place == spoken[-1]]
    try:
        if template.has_markers:
            spans = rendered.marked if answers == spoken else list(_marked_in(rendered, answers))
        else:
            spans = [_answer_in(rendered, messages, place, habits) for place in answers]
    except UnsureError as error:
        raise BadSampleError(
            f"its answers cannot be found in the template's text, since {error}; {WAYS_OUT}"
        ) from None
    _check_calls(template, conversation, messages, answers)
    return rendered.text, spans


def _marked_in(rendered: Rendered, answers: list[int]) -> Iterator[Span]:
    for place in answers:
        start, turn = turn_of(rendered, place)
        yield from (span for span in rendered.marked if start <= span[0] < start + len(turn))


def _answer_in(rendered: Rendered, messages: list[Message], place: int, habits: Habits) -> Span:
    has_results = any(message["role"] == "tool" for message in messages[place + 1 : place + 2])
    after = "tool" if place and messages[place - 1]["role"] == "tool" else "user"
    if (has_results or after == "tool") and "tool" in habits.doubts:
        raise UnsureError(f"with tools, {habits.doubts['tool']}")
    start, turn = turn_of(rendered, place)
    for header in habits.headers.get(after, habits.headers["user"]):
        if turn.startswith(header):
            return start + len(header), start + len(turn)
    raise UnsureError(f"it gives message {place + 1} no usual header")


def _check_calls(
    template: Template, conversation: Conversation, messages: list[Message], places: Iterable[int]
) -> None:
    """It gives each call a name that no other text has, and looks for those."""
    marked, names = list(messages), dict[str, str]()
    for place in (place for place in places if "tool_calls" in messages[place]):
        calls = []
        for call in messages[place]["tool_calls"]:
            names[name := f"feedline_call_{len(names)}_"] = call["function"]["name"]
            calls.append(call | {"function": call["function"] | {"name": name}})
        marked[place] = messages[place] | {"tool_calls": calls}
    text = template.render(marked, conversation.tools).text if names else ""
    for lost in (own for name, own in names.items() if name not in text):
        raise BadSampleError(
            f"the template leaves out its call of {lost!r}, so the model would learn not to "
            "make it; use a template that writes tool calls"
        )


def _doubt_what_is_lost(conversation: Conversation, text: str) -> None:
    messages, answers = conversation.messages, conversation.answers
    expected = {
        "system text": [m["content"] for m in messages if m["role"] in ("system", "developer")],
        "tools": [tool["function"]["name"] for tool in (conversation.tools or ())[:1]],
        "reasoning": [str(messages[place].get("reasoning_content", "")) for place in answers[-1:]],
        "answers' own text": [messages[place].get("content", "") for place in answers],
    }
    for what, parts in expected.items():
        if not all(part.strip() in text for part in parts):
            doubt(f"the chat template leaves out or rewrites the {what} of some conversations")
