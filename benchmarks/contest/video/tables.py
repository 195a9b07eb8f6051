"""The results, in clips a second."""

from collections.abc import Mapping

from contest.results import figure, line
from contest.standings import UNREAD, against_fastest, medians, spread
from contest.video.arena import ALL, PEERS, VideoRace
from contest.video.races import FIRST_EPOCH

TITLES = {name: each[0] for name, each in ALL.items()} | {FIRST_EPOCH: "Feedline, first epoch"}
TARGETS, FILE_TARGET = {"feedline": 1.5, "keyframe": 2.5}, 1


def kinetics_table(race: VideoRace) -> str:
    head = ["", "Set-up", "Clips a second", "Range", "Against the fastest peer", "Target", "Met"]
    lines = [line(*head), line(*["---"] * len(head))]
    for name in sorted({*race.runs, *race.failures}, key=lambda each: (each in PEERS, each)):
        ratio, met = against_fastest(race, name, PEERS, target := TARGETS.get(name))
        cells = [_rate(race, name), spread(race, name), ratio, str(target or ""), met]
        lines.append(line(TITLES[name], race.setups.get(name, ""), *cells))
    return "\n".join(lines)


def files_table(races: Mapping[str, VideoRace], peers: list[str]) -> str:
    names = ["feedline", *peers]
    head = ["Clips a second", *map(TITLES.get, names), "Ratio", f"At least {FILE_TARGET}"]
    lines = [line(*head), line(*["---"] * len(head))]
    for file, race in races.items():
        rates = [_rate(race, name) for name in names]
        outcome = against_fastest(race, "feedline", PEERS, FILE_TARGET)
        lines.append(line(f"`{file}`", *rates, *outcome))
    return "\n".join(
        [*lines, "", "A rate in brackets is from one turn, and left that peer behind."]
    )


def _rate(race: VideoRace, name: str) -> str:
    if name in race.failures:
        return UNREAD
    rate = figure(medians(race)[name]) if name in race.runs else f"({figure(race.heats[name])})"
    return rate + (f", {race.unlike[name]:.0f} levels off" if name in race.unlike else "")
