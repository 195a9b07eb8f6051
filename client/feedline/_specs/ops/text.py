"""Ops on text and sequences."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from feedline._specs.base import Spec
from feedline._specs.field_spec import OpenShape
from feedline._specs.op import Op
from feedline._specs.source import Source
from feedline._specs.values import (
    AS_DOCUMENT,
    Count,
    DataPath,
    FieldName,
    TokenCount,
    Whole,
    listed,
    parsed_by,
)


class TextOp(Op):
    field: FieldName = Field(default="text", kw_only=True)


class Vocabulary(Spec):
    """Tokens, whose positions are their ids: given as `tokens`, read from `file`, or counted.

    A file has one token a line, cut at any `delimiter`. Otherwise the tokens that reach the lookup
    are counted once, over the pipeline's source or over `source`. Those within `freq_range` are
    ordered by count and then by their bytes, and cut to `top_k`. `special_tokens` go first or last.
    """

    tokens: tuple[str, ...] | None = None
    file: DataPath | None = None
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    source: Annotated[Source, parsed_by(Source), AS_DOCUMENT] | None = None
    freq_range: tuple[Whole | None, Whole | None] = (None, None)
    top_k: Count | None = None
    special_tokens: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    special_first: bool = True

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        counted = self.source or self.top_k or self.freq_range != (None, None)
        if (self.tokens is not None) + bool(self.file or self.delimiter) + bool(counted) > 1:
            raise ValueError("give tokens, or a file, or settings for counting; not several")
        if self.delimiter and not self.file:
            raise ValueError("a delimiter needs a file")
        return self


def _from_tokens(value: Any) -> Any:
    return {"tokens": value} if isinstance(value, list | tuple) else value


class Split(TextOp, name="split"):
    """Cuts text into a list of tokens, at white space or at `separator`."""

    separator: Annotated[str, Field(min_length=1)] | None = None


class Lookup(TextOp, name="lookup"):
    """Replaces a token, or each of a list, by its int32 id in the `vocabulary`.

    A token that is not there takes the id of `unknown_token`, or else makes the sample bad.
    """

    vocabulary: Annotated[
        Vocabulary, parsed_by(Vocabulary), BeforeValidator(_from_tokens), AS_DOCUMENT
    ] = Vocabulary.model_construct()
    unknown_token: str | None = None


class PadEnd(TextOp, name="pad_end"):
    """Pads or cuts the end of each axis to `shape`; null leaves an axis alone.

    `fill` defaults to 0, or to "" for a list of text. A scalar passes through untouched.
    """

    shape: Annotated[OpenShape, BeforeValidator(listed)]
    fill: int | float | str | None = None


class Tokenize(TextOp, name="tokenize"):
    """Replaces text by its int32 token ids.

    `tokenizer` is a `tokenizer.json`, its folder, or a name on the Hugging Face hub. `max_length`
    cuts the text and keeps the special tokens, and `pad_token` fills up to that length.
    `mask_field` names a new field that is 1 on tokens and 0 on padding.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Op._replaced_keys,
        "truncation": "max_length alone truncates",
        "padding": "give pad_token and max_length, or set the batch's collate to pad",
        "return_attention_mask": "use mask_field: attention_mask",
        "context_length": "use max_length",
    }

    tokenizer: DataPath
    max_length: TokenCount | None = None
    pad_token: str | None = None
    add_special_tokens: bool = True
    mask_field: FieldName | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.pad_token is not None and not self.max_length:
            raise ValueError(
                "pad_token needs max_length; to pad to each batch's longest, set its collate to pad"
            )
        if self.mask_field == self.field:
            raise ValueError("mask_field would replace the tokens; give it another name")
        return self
