"""The latest report from each of a pipeline's loaders."""

import time
from typing import NamedTuple

from feedline._wire.reports import Report

_REPORTS_A_SECOND = 20  # From all loaders together, so that a thousand ranks cost no more.
_GRACE_SECONDS = 5.0
_MOST_LOADERS = 16384


class _Heard(NamedTuple):
    report: Report
    expires_at: float


class Reports:
    def __init__(self) -> None:
        self._heard: dict[str, _Heard] = {}
        self._swept_at = 0.0
        self.latest: Report | None = None
        """It outlasts its loader."""

    def hear(self, loader: str, report: Report | None) -> float:
        """The seconds until that loader should report again. No report means that it has ended."""
        self._sweep()
        self._heard.pop(loader, None)
        pause = max(1.0, len(self._heard) / _REPORTS_A_SECOND)
        if report and len(self._heard) < _MOST_LOADERS:
            self._heard[loader] = _Heard(report, time.monotonic() + 2 * pause + _GRACE_SECONDS)
            self.latest = report
        return pause

    def __len__(self) -> int:
        self._sweep()
        return len(self._heard)

    def current(self) -> list[Report]:
        self._sweep()
        return [each.report for each in self._heard.values()]

    def _sweep(self) -> None:
        """A trainer that is killed says no goodbye."""
        if (now := time.monotonic()) >= self._swept_at + 1:
            self._heard = {key: each for key, each in self._heard.items() if each.expires_at > now}
            self._swept_at = now
