"""Rows of a language model's tokens."""

import json
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.explain import misplaced
from feedline._specs.op import Chain, code_versions
from feedline._specs.source import Source
from feedline._specs.sources.composite import Wrapper
from feedline._specs.sources.files import Paths
from feedline._specs.values import DataPath, FieldName, TokenCount, TokenId, dtype_name

_NAMES_OF_LENGTH = dict.fromkeys(("block_size", "max_length", "seq_len"), "use length")
_IdType = Annotated[
    Literal["uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64"],
    BeforeValidator(dtype_name),
]


class Packed(Wrapper, name="packed"):
    """The documents of `source`, laid end to end and cut into rows of `length` tokens.

    The fields are `input_ids`, `segment_ids` and `position_ids`, all int32. `field` holds each
    document, as text or as token ids. Text needs a `tokenizer`, as for `tokenize`, and the
    `eos_token` that ends each document, or null for none. With no tokenizer, `field` is `input_ids`
    by default. `transforms` are run once on each document, before it is packed.

    With `documents: whole`, none is cut across rows, and `too_long` says what becomes of one that
    no row can hold. Rows have `labels` if the documents do, unless `labels` is true or false.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        **_NAMES_OF_LENGTH,
        "path": "give a source, such as source: {type: jsonl, path: ...}",
    }

    tokenizer: DataPath | None = None
    length: TokenCount  # type: ignore[misc]  # Releases have it in this place.
    eos_token: str | None = ""
    add_special_tokens: bool = True
    field: FieldName = "text"
    transforms: Chain = Field(default=(), kw_only=True)
    documents: Literal["split", "whole"] = Field(default="split", kw_only=True)
    too_long: Literal["fail", "cut", "skip"] = Field(default="fail", kw_only=True)
    labels: bool | None = Field(default=None, kw_only=True)

    @property
    def _labels_field(self) -> str | None:
        """Where documents that are ids may have their labels."""
        if "input_ids" in self._field:
            return self._field.replace("input_ids", "labels")
        return None if self.tokenizer or self.transforms or self.field == "labels" else "labels"

    def _code_version(self) -> str:
        own, theirs = code_versions(self.transforms), super()._code_version()
        return json.dumps([theirs, own]) if own else theirs

    @model_validator(mode="after")
    def _check_too_long(self) -> Self:
        if self.too_long != "fail" and self.documents != "whole":
            raise misplaced("this is only for documents: whole", ("too_long",))
        return self

    @property
    def _field(self) -> str:
        return "input_ids" if (self.tokenizer, self.field) == (None, "text") else self.field

    @model_validator(mode="after")
    def _check_tokenizer(self) -> Self:
        asks_for_text = self.field == "text" and "field" in self.model_fields_set
        if self.eos_token or (not self.transforms and (asks_for_text or self._field == "text")):
            self._check_for_text()
        return self

    def _check_for_text(self) -> None:
        if self.tokenizer is None:
            raise misplaced("this is required for text, and for an eos_token", ("tokenizer",))
        if self.eos_token == "":
            raise misplaced("this is required for text; null stands for none", ("eos_token",))


class Tokens(Source, name="tokens"):
    """Files of token ids, read where they lie: Megatron's, llm.c's, .npy, or bare with a `dtype`.

    With `length`, the samples are rows, with the fields of `packed`. Without it, each is a
    document, in `input_ids`. Documents are as Megatron's index has them, or are parted by `eos_id`.
    A `tokenizer` lets checks and previews show the ids as text.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        **_NAMES_OF_LENGTH,
        **dict.fromkeys(("eos_token", "eos_token_id", "eod_id"), "use eos_id, which is a number"),
    }

    path: Paths
    length: TokenCount | None = None
    dtype: _IdType | None = Field(default=None, kw_only=True)
    eos_id: TokenId | None = Field(default=None, kw_only=True)
    tokenizer: DataPath | None = Field(default=None, kw_only=True)
