"""One kernel for each op. Importing a module registers its kernels."""

from feedline_service.kernels import decode, geometry, tensor

__all__ = ["decode", "geometry", "tensor"]
