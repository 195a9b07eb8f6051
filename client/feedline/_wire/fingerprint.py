"""What identifies one version of a pipeline."""

from typing import NamedTuple, Self


class Fingerprint(NamedTuple):
    data: str
    transforms: str
    kernels: str

    @classmethod
    def parse(cls, text: str) -> Self:
        data, transforms, kernels = text.split("-")
        return cls(data, transforms, kernels)

    def __str__(self) -> str:
        return "-".join(self)
