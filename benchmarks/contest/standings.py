"""The cells that the tables of video and audio have in common."""

import statistics
from collections.abc import Iterable

from contest.forgiving import Race
from contest.results import figure

UNREAD = "cannot read"


def medians(race: Race) -> dict[str, float]:
    return {
        name: statistics.median(runs)
        for name, runs in race.runs.items()
        if name not in race.failures
    }


def spread(race: Race, name: str) -> str:
    runs = [] if name in race.failures else race.runs[name]
    return f"{figure(min(runs))} to {figure(max(runs))}" if runs else ""


def against_fastest(
    race: Race, name: str, peers: Iterable[str], target: float | None
) -> tuple[str, str]:
    """The ratio, and whether it meets the target."""
    rates = medians(race)
    fastest = max((rates[peer] for peer in rates.keys() & peers), default=None)
    if not fastest or name not in rates:
        return "", ""
    ratio = rates[name] / fastest
    return f"{ratio:.2f}", "" if not target else "yes" if ratio >= target else "no"
