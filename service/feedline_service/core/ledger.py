"""What a scan met and did not make a sample of, and where it read otherwise than a release did."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

_EXAMPLES = 3


class Ledger:
    """Its phrases are fixed text, never users', so that there are few of them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = {}
        self._corrections: set[str] = set()
        self.warnings: list[str] = []
        """They stay with their own source, and may quote users' text."""

    @classmethod
    def of(cls, about: Mapping[str, Any]) -> Self:
        """The one whose `about` this is, less its warnings."""
        ledger = cls()
        ledger._counts.update(about["left_out"])
        ledger._examples.update(about.get("left_out_examples", {}))
        ledger._corrections.update(about.get("corrections", ()))
        return ledger

    def leave_out(self, reason: str, example: str | None = None, count: int = 1) -> None:
        """The reason follows a number, and begins with what is counted: "rows that are blank"."""
        if count:
            self._counts[reason] += int(count)
            self._note(reason, [] if example is None else [example])

    def corrected(self, how: str) -> None:
        """For input that a release read wrongly: "rows that begin with # are data".

        The phrase joins the `kernels` fingerprint, so it is never reworded. Input that a release
        refused needs none.
        """
        self._corrections.add(how)

    def warn(self, doubt: str) -> None:
        """For input that is read as it stands, though that may not be what the user meant."""
        if doubt not in self.warnings:
            self.warnings.append(doubt)

    def add(self, other: "Ledger") -> None:
        self._counts += other._counts
        self._corrections |= other._corrections
        for reason, examples in other._examples.items():
            self._note(reason, examples)

    def _note(self, reason: str, examples: list[str]) -> None:
        if examples and len(kept := self._examples.setdefault(reason, [])) < _EXAMPLES:
            kept += examples[: _EXAMPLES - len(kept)]

    def about(self) -> dict[str, Any]:
        """For the pipeline's description. Only an index from before ledgers lacks `left_out`."""
        rest = {"left_out_examples": self._examples, "corrections": sorted(self._corrections)}
        return {"left_out": dict(self._counts)} | {key: rest[key] for key in rest if rest[key]}
