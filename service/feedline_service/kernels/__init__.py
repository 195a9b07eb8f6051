"""One kernel for each op. Importing a module registers its kernels."""

from feedline_service.kernels import color, decode, flow, geometry, tensor, text, user, warps

__all__ = ["color", "decode", "flow", "geometry", "tensor", "text", "user", "warps"]
