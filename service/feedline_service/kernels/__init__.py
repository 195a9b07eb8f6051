"""One kernel for each op. Importing a module registers its kernels."""

from feedline_service.kernels import (
    color,
    decode,
    detection,
    erasing,
    flow,
    geometry,
    policies,
    tensor,
    text,
    tokenize,
    user,
    warps,
)

__all__ = [
    "color",
    "decode",
    "detection",
    "erasing",
    "flow",
    "geometry",
    "policies",
    "tensor",
    "text",
    "tokenize",
    "user",
    "warps",
]
