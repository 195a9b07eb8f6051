"""The results, in clips a second."""

import statistics
from collections.abc import Mapping

from contest.results import figure, line
from contest.video.arena import ALL, PEERS, Race
from contest.video.races import FIRST_EPOCH

TITLES = {name: each[0] for name, each in ALL.items()} | {FIRST_EPOCH: "Feedline, first epoch"}
TARGETS, FILE_TARGET = {"feedline": 1.5, "keyframe": 2.5}, 1
UNREAD = "cannot read"


def kinetics_table(race: Race) -> str:
    head = ["", "Set-up", "Clips a second", "Range", "Against the fastest peer", "Target", "Met"]
    lines = [line(*head), line(*["---"] * len(head))]
    for name in sorted({*race.runs, *race.failures}, key=lambda each: (each in PEERS, each)):
        runs = [] if name in race.failures else race.runs[name]
        spread = f"{figure(min(runs))} to {figure(max(runs))}" if runs else ""
        ratio, met = _against_fastest(race, name, target := TARGETS.get(name))
        cells = [race.setups.get(name, ""), _rate(race, name), spread, ratio, str(target or "")]
        lines.append(line(TITLES[name], *cells, met))
    return "\n".join(lines)


def files_table(races: Mapping[str, Race], peers: list[str]) -> str:
    names = ["feedline", *peers]
    head = ["Clips a second", *map(TITLES.get, names), "Ratio", f"At least {FILE_TARGET}"]
    lines = [line(*head), line(*["---"] * len(head))]
    for file, race in races.items():
        rates = [_rate(race, name) for name in names]
        lines.append(line(f"`{file}`", *rates, *_against_fastest(race, "feedline", FILE_TARGET)))
    return "\n".join(
        [*lines, "", "A rate in brackets is from one turn, and left that peer behind."]
    )


def _medians(race: Race) -> dict[str, float]:
    return {
        name: statistics.median(runs)
        for name, runs in race.runs.items()
        if name not in race.failures
    }


def _rate(race: Race, name: str) -> str:
    if name in race.failures:
        return UNREAD
    rate = figure(_medians(race)[name]) if name in race.runs else f"({figure(race.heats[name])})"
    return rate + (f", {race.unlike[name]:.0f} levels off" if name in race.unlike else "")


def _against_fastest(race: Race, name: str, target: float | None) -> tuple[str, str]:
    medians = _medians(race)
    fastest = max((medians[peer] for peer in medians.keys() & PEERS), default=None)
    if not fastest or name not in medians:
        return "", ""
    ratio = medians[name] / fastest
    return f"{ratio:.2f}", "" if not target else "yes" if ratio >= target else "no"
