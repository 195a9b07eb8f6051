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

    def differences(self, other: str) -> str:
        """The parts in which a fingerprint, perhaps a malformed one, differs: for messages."""
        parts = zip(self._fields, self, other.split("-"), strict=False)
        return " and ".join(part for part, ours, theirs in parts if ours != theirs)

    def __str__(self) -> str:
        return "-".join(self)
