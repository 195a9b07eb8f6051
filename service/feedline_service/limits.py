"""Bounds on what a spec, a file or a caller can cost."""

from dataclasses import dataclass

from feedline_service.failures import BadSampleError


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 64 << 20
    max_pixels: int = 250_000_000
    max_record_bytes: int = 1 << 30
    max_spool_bytes: int = 1 << 40
    sample_timeout: float = 60.0

    def check_pixels(self, height: int, width: int) -> None:
        if height * width > self.max_pixels:
            raise BadSampleError(
                f"an image of {height}x{width} is above the limit of {self.max_pixels:,} pixels"
            )
