"""The checksum of a JSON answer: RFC 9530's Content-Digest."""

import base64
import hashlib

HEADER = "content-digest"


def content_digest(body: bytes | memoryview) -> str:
    return f"sha-256=:{base64.b64encode(hashlib.sha256(body).digest()).decode()}:"
