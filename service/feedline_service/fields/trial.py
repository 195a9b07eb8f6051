"""Looks at a worker's first sample for the ways in which users' code goes quietly wrong."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from feedline_service.core.digests import digest
from feedline_service.core.doubts import doubt
from feedline_service.core.failures import BadSampleError
from feedline_service.fields.entries import write_entry
from feedline_service.fields.field import Sample
from feedline_service.fields.values import is_tensor


def digest_of(sample: Sample) -> str:
    # One by one, since an entry's bytes show whether two fields hold the same object.
    return digest([xxhash.xxh3_128_hexdigest(write_entry({name: sample[name]})) for name in sample])


class Trial:
    def __init__(self, label: str, *, is_random: bool) -> None:
        self._label, self._is_random, self._is_due = label, is_random, False

    def arm(self) -> None:
        self._is_due = True

    def run(self, make: Callable[[], Sample]) -> Sample:
        """Once armed, it watches the first good sample, and makes it twice if it may be random."""
        if not self._is_due:
            return make()
        with self._watching_torchvision():
            expected = digest_of(first := make())
        self._is_due = False
        with contextlib.suppress(BadSampleError, OSError):
            if self._is_random and digest_of(make()) != expected:
                doubt(
                    f"{self._label} gave two results for one sample and seed, so this run cannot "
                    "be repeated or resumed exactly; keep no generator or other state between calls"
                )
        return first

    @contextlib.contextmanager
    def _watching_torchvision(self) -> Iterator[None]:
        if not (v2 := sys.modules.get("torchvision.transforms.v2")):
            yield
            return

        def look(module: Any, inputs: tuple[Any, ...]) -> None:
            is_theirs = type(module).forward.__module__.startswith("torchvision.")
            if is_theirs and isinstance(module, v2.Transform) and _ignores(module, inputs):
                doubt(
                    f"in {self._label}, torchvision's {type(module).__name__} does nothing, since "
                    "it is given a NumPy array; give it a Pillow image or a tensor, as an op's "
                    "input_type does"
                )

        with sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(look):
            yield


def _ignores(transform: Any, inputs: tuple[Any, ...]) -> bool:
    if hasattr(transform, "transforms") or {np.ndarray, object} & {*transform._transformed_types}:
        return False
    leaves = sys.modules["torch"].utils._pytree.tree_leaves(inputs)
    has_image = any(isinstance(x, Image.Image) or (is_tensor(x) and x.ndim > 1) for x in leaves)
    return not has_image and any(isinstance(x, np.ndarray) and x.ndim > 1 for x in leaves)
