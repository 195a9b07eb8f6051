"""Text packed into rows of a language model's tokens."""

from collections.abc import Mapping
from typing import ClassVar

from feedline._specs.source import Source
from feedline._specs.sources.composite import Wrapper
from feedline._specs.values import DataPath, FieldName, TokenCount


class Packed(Wrapper, name="packed"):
    """The text of `source`, tokenised once and cut into rows of `length` tokens.

    The fields are `input_ids`, `segment_ids` and `position_ids`, all int32. Each document ends with
    `eos_token`, unless that is null. `tokenizer` is as for `tokenize`, and `field` holds the text.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        **dict.fromkeys(("block_size", "max_length", "seq_len"), "use length"),
        "path": "give a source, such as source: {type: jsonl, path: ...}",
    }

    tokenizer: DataPath
    length: TokenCount
    eos_token: str | None
    add_special_tokens: bool = True
    field: FieldName = "text"
