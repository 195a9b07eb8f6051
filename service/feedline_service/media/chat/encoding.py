"""Turns conversations into tokens, by a model's tokenizer and templates."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from feedline._errors import SpecError
from feedline._wire.tensors import Array
from feedline_service.media.chat.answers import WAYS_OUT, text_and_spans
from feedline_service.media.chat.conversations import Conversation
from feedline_service.media.chat.habits import Habits, habits_of
from feedline_service.media.chat.marking import Marker
from feedline_service.media.chat.rendering import Template
from feedline_service.media.tokenizer import load

_SPECIAL = {f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")}


class Encoder:
    """Making one compiles the templates, which may run their code, so it is for a worker."""

    def __init__(
        self,
        definition: str,
        templates: Mapping[str, str],
        variables: Mapping[str, Any],
        today: datetime.date,
        train_on: str,
    ) -> None:
        self._definition, self._known, self._train_on = definition, set(variables), train_on
        # A special token that the model is said to lack is left undefined, as in transformers.
        given = {n: v for n, v in variables.items() if v is not None or not n.endswith("_token")}
        self._templates = {name: Template(text, given, today) for name, text in templates.items()}

    def examine(self) -> dict[str, Any]:
        """Each template's habits, as plain data. It refuses one that cannot be used."""
        found = {}
        for name, template in self._templates.items():
            for token in sorted(template.names & _SPECIAL - self._known):
                raise SpecError(
                    f"the template writes the {token}, which no tokenizer_config.json beside the "
                    f"tokenizer names; add that file, or give variables: {{{token}: ...}}"
                )
            found[name] = asdict(habits := habits_of(template, needs_tools=name == "tool_use"))
            if "user" in habits.doubts and self._train_on != "all" and not template.has_markers:
                raise SpecError(
                    f"answers cannot be found in the template's text, since {habits.doubts['user']}"
                    f"; {WAYS_OUT}"
                )
        return found

    def with_habits(
        self, found: Mapping[str, Any]
    ) -> Callable[[Conversation], tuple[Array, Array]]:
        """What gives a conversation's ids, and whether each is learnt."""
        marker = Marker(tokenizer := load(self._definition))
        habits = {name: Habits(**each) for name, each in found.items()}

        def encode(conversation: Conversation) -> tuple[Array, Array]:
            name = "tool_use" if conversation.tools and "tool_use" in habits else "default"
            template = self._templates[name]
            text, spans = text_and_spans(conversation, template, habits[name], self._train_on)
            return (ids := tokenizer.encode(text, False)), marker.marks(text, ids, spans)

        return encode
