"""One fingerprint means the same bytes, whichever of its paths for processors OpenCV takes."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from feedline import ops
from feedline_service.core.limits import Limits
from feedline_service.fields.values import field_of
from feedline_service.transforms.planner import make_plan
from support.chains import run_chain

AVX512 = "AVX512-SKX,AVX512-CLX,AVX512-COMMON,AVX512F"
PROCESSORS = {
    "as it is": {},
    "no IPP": {"OPENCV_IPP": "disabled"},
    "AVX2": {"OPENCV_IPP": "avx2", "OPENCV_CPU_DISABLE": AVX512},
    "SSE": {"OPENCV_IPP": "sse42", "OPENCV_CPU_DISABLE": f"{AVX512},AVX_VNNI,AVX2,FMA3,FP16,AVX"},
}
RESIZES = [
    ops.Resize(size, name, antialias=False)
    for size in ([37, 53], [148, 212])
    for name in ("nearest", "bilinear", "bicubic", "area", "auto")
]
WARPS = [
    op
    for name in ("nearest", "bilinear", "bicubic")
    for op in (
        ops.RandomAffine(30, shear=5, interpolation=name),
        ops.RandomPerspective(0.5, 1, name),
    )
]
EXACT_COLOURS = [ops.ColorJitter(0.4, 0.4, hue=0.5), ops.GaussianBlur(9), ops.ToNv12()]
BLENDS = [ops.ColorJitter(saturation=(1.3, 1.3)), ops.RandAugment(9)]


def results():
    rng = np.random.default_rng(0)
    for dtype, channels in [("uint8", 3), ("uint8", 1), ("uint8", 4), ("float32", 3)]:
        images = [(256 * rng.random((*s, channels))).astype(dtype) for s in [(74, 106), (201, 333)]]
        colours = EXACT_COLOURS + BLENDS if (dtype, channels) == ("uint8", 3) else []
        for op in RESIZES + WARPS + colours:
            plan = make_plan([op], {"image": field_of(images[0])}, Limits(), None)
            made = b"".join(
                run_chain([op], image, seed).tobytes() for seed, image in enumerate(images)
            )
            yield {
                "case": f"{op!r} on {channels} of {dtype}",
                "is_exact": op in RESIZES + EXACT_COLOURS,
                "kernels": sorted(plan.notes.implementations),
                "bytes": hashlib.sha256(made).hexdigest(),
            }


@pytest.mark.full
def test_bytes_are_the_same_or_the_kernels_say_why_not():
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    runs = [
        json.loads(
            subprocess.check_output([sys.executable, __file__], env=os.environ | path | each)
        )
        for each in PROCESSORS.values()
    ]
    for usual, *others in zip(*runs, strict=True):
        for name, other in zip(list(PROCESSORS)[1:], others, strict=True):
            if usual["is_exact"] or name == "AVX2" or usual["kernels"] == other["kernels"]:
                assert other == usual, name


if __name__ == "__main__":
    print(json.dumps(list(results())))
