"""Where OpenCV's bytes depend on the processor, or on Intel's IPP library within OpenCV."""

import contextlib
import platform
from collections.abc import Iterator

import cv2

_AVX2 = 11  # CV_CPU_AVX2, which OpenCV does not export to Python.
_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_HAS = {"AVX2": cv2.checkHardwareSupport(_AVX2), "IPP": cv2.ipp.useIPP()}

UNUSUAL_PATHS = {f"opencv without {name}" for name, has in _HAS.items() if _IS_X86 and not has}
"""For the fingerprint. Warps and blends round alike on x86 wherever this is empty."""


@contextlib.contextmanager
def without_ipp(where: bool) -> Iterator[None]:
    """For calls that IPP rounds otherwise with AVX-512 than with AVX2. It holds for this thread."""
    if not (where and cv2.ipp.useIPP()):
        yield
        return
    cv2.ipp.setUseIPP(False)
    try:
        yield
    finally:
        cv2.ipp.setUseIPP(True)
