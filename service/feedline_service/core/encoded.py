"""JSON that is written once, in a thread, so that the event loop has only to copy it."""

import json
from dataclasses import dataclass
from typing import Any

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def dumps_in_pieces(value: object) -> str:
    """Slower than `json.dumps`, which would let no other thread run until it was done."""
    return "".join(_ENCODER.iterencode(value))


@dataclass(frozen=True)
class Encoded:
    """A JSON object that has at least one key."""

    values: dict[str, Any]
    text: bytes

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Encoded":
        return cls(values, dumps_in_pieces(values).encode())

    def __or__(self, other: "Encoded") -> "Encoded":
        return Encoded(self.values | other.values, b"%s,%s" % (self.text[:-1], other.text[1:]))
