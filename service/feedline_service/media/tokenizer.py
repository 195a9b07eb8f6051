"""Hugging Face tokenizers: finding one's file, and running it alike on every release."""

import contextlib
import json
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from feedline._errors import SpecError, UsageError
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")
_TOKENS_SHOWN = 8


def library() -> Any:
    try:
        import tokenizers
    except ModuleNotFoundError:
        raise UsageError(
            "this needs Feedline's tokenizers extra; in a clone of Feedline, run: "
            'pip install ".[tokenizers]"'
        ) from None
    return tokenizers


class ModelFiles:
    """A tokenizer and the files beside it. As in `from_pretrained`, a folder hides a hub name."""

    def __init__(self, name: str, read_file: Callable[[str], bytes], limits: Limits) -> None:
        library()
        is_file = name.lower().endswith(".json")
        self._folder = os.path.dirname(name) if is_file else name
        self._read_file, self._on_hub = read_file, None
        try:
            content = read_file(name if is_file else os.path.join(name, _FILE))
        except SpecError as error:
            if is_file or not (on_hub := _HUB_NAME.fullmatch(name)):
                raise
            if not limits.allow_hub:
                raise SpecError(
                    f"{error}; to take {name!r} from the Hugging Face hub, start the server with "
                    "--allow-hub"
                ) from None
            self._on_hub = on_hub.groups()
            content = _download(_FILE, *self._on_hub)
        try:
            load(definition := content.decode("utf-8-sig"))
        except Exception as error:  # Before 1.0, the library raises nothing narrower.
            raise SpecError(f"{name!r} is not a {_FILE} that can be loaded: {error}") from None
        self.definition = definition
        """The tokenizer's JSON, known to load."""

    def beside(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with contextlib.suppress(SpecError):
            if self._on_hub:
                return _download(name, *self._on_hub)
            return self._read_file(os.path.join(self._folder, name))
        return None


def fetch(name: str, read_file: Callable[[str], bytes], limits: Limits) -> str:
    return ModelFiles(name, read_file, limits).definition


def _download(file: str, repository: str, revision: str | None) -> bytes:
    from huggingface_hub import constants, hf_hub_download

    # The variable for its native helpers, and the constant since it has been read already.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(hf_hub_download(repository, file, revision=revision)).read_bytes()
    except Exception as error:  # Its HTTP library, and so what it raises, differs by release.
        reason = " ".join(str(error).split())
        raise SpecError(
            f"{repository!r} is no folder with a {file}, and the Hugging Face hub did not give "
            f"one: {reason}"
        ) from None


class Tokenizer:
    def __init__(self, definition: str, max_length: int | None) -> None:
        tokenizers, document = library(), json.loads(definition)
        if not isinstance(document, dict) or not isinstance(document.get("model"), dict):
            raise ValueError("it has no model")
        # A file keeps whatever its last user set. Dropout would draw from a generator of its own.
        cut = {"max_length": max_length, "strategy": "LongestFirst", "direction": "Right"}
        document |= {"padding": None, "truncation": max_length and cut | {"stride": 0}}
        if document["model"].get("dropout"):
            document["model"]["dropout"] = None
        added = document.get("added_tokens") or ()
        self._special_tokens = [token["content"] for token in added if token.get("special")]
        self.literals: list[str] = [
            token["content"]
            for token in added
            if not (token.get("normalized") or token.get("single_word"))
        ]
        """The texts that become one token wherever they stand."""
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(document))
        self._is_compiled = hasattr(self._tokenizer, "compile")  # From 1.0 on.
        if self._is_compiled:
            # A worker has one native thread, and this release does not read the variable.
            if os.environ.get("RAYON_NUM_THREADS") == "1":
                tokenizers.set_max_threads(1)
            self._tokenizer = self._tokenizer.compile()

    def encode(self, text: str, add_special_tokens: bool) -> Array:
        try:
            encoding = self._tokenizer.encode(text, add_special_tokens=add_special_tokens)
        except Exception as error:
            raise BadSampleError(f"it cannot be tokenised: {error}") from None
        if self._is_compiled:  # A list would cost three times as much as the tokenising.
            return np.from_dlpack(encoding.ids_dlpack)
        return np.array(encoding.ids, np.int64)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def id_of(self, token: str, parameter: str) -> int:
        if (found := self._tokenizer.token_to_id(token)) is None:
            shown = ", ".join(map(repr, self._special_tokens[:_TOKENS_SHOWN])) or "none"
            more = " and more" * (len(self._special_tokens) > _TOKENS_SHOWN)
            raise SpecError(
                f"the {parameter} {token!r} is not in the tokenizer; "
                f"its special tokens are {shown}{more}"
            )
        return int(found)

    def ends_texts_with(self, token: int | None) -> bool:
        """An empty text would not tell: OPT's tokenizer begins each text with its end token."""
        added, bare = (self.encode("a", special)[-1:].tolist() for special in (True, False))
        return bool(added == [token] != bare)

    def largest_id(self) -> int:
        """A template may add ids that the vocabulary lacks."""
        return int(max([0, *self._tokenizer.get_vocab().values(), *self.encode("", True)]))


@lru_cache(maxsize=4)
def load(definition: str, max_length: int | None = None) -> Tokenizer:
    return Tokenizer(definition, max_length)
