"""What a model's files say of its chat template and special tokens."""

import json
from typing import Any

from feedline._errors import SpecError
from feedline_service.media.tokenizer import ModelFiles

_CONFIG, _TOKENS, _TEMPLATE = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


def text_of(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SpecError(f"{name} is not UTF-8 ({error.reason}); save it as UTF-8") from None


class ModelSettings:
    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        self._config = self._json_in(_CONFIG)

    def special_tokens(self) -> dict[str, str | None]:
        """None for one that the model is said not to have."""
        older = {} if "added_tokens_decoder" in self._config else self._json_in(_TOKENS)
        return {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in (self._config | older).items()
            if name.endswith("_token") and isinstance(token, str | dict | None)
        }

    def templates(self) -> dict[str, str]:
        """`default`, and perhaps a `tool_use` for conversations that have tools."""
        found = self._config.get("chat_template")
        if isinstance(found, list):
            found = {
                each.get("name"): each.get("template") for each in found if isinstance(each, dict)
            }
        if content := self._files.beside(_TEMPLATE):
            found = {"default": text_of(content, _TEMPLATE)}
            if content := self._files.beside(name := "additional_chat_templates/tool_use.jinja"):
                found["tool_use"] = text_of(content, name)
        named = found if isinstance(found, dict) else {"default": found}
        if not isinstance(named.get("default"), str):
            raise SpecError(
                f"the tokenizer has no chat template, in a {_TEMPLATE} or a {_CONFIG} beside it; "
                "name a file as template"
            )
        return {name: str(named[name]) for name in ("default", "tool_use") if name in named}

    def _json_in(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._files.beside(name) or b"{}"))
        except (ValueError, TypeError) as error:
            raise SpecError(f"the tokenizer's {name} is not a JSON object: {error}") from None
