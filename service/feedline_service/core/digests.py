"""A name for plain data, which stands for its content."""

import json

import xxhash


def digest(document: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(document, sort_keys=True).encode())
