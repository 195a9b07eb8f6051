"""The results, in seconds of audio a second."""

from collections.abc import Iterator, Mapping

from contest.audio.arena import ALL, DATALOADERS, OURS, AudioRace
from contest.results import figure, line
from contest.standings import UNREAD, against_fastest, medians, spread

# Whom Feedline is held against, and the least ratio.
TARGETS = {"the fastest DataLoader": (DATALOADERS, 2), "DALI on the CPU": (["dali"], 1)}
MOST_PADDING = 0.1


def rates_table(title: str, race: AudioRace) -> str:
    head = [title, "Set-up", "Seconds of audio a second", "Range", "Padding", "Decibels off"]
    lines = [line(*head), line(*["---"] * len(head))]
    for name, (contender, *_) in ALL.items():
        if name in race.failures:
            lines.append(line(contender, "", UNREAD, "", "", ""))
        elif name in race.runs:
            rate = figure(medians(race)[name])
            off = f"{race.decibels_off[name]:.3f}" + (", unlike" if name in race.unlike else "")
            cells = [rate, spread(race, name), f"{race.padding[name]:.1%}", off]
            lines.append(line(contender, race.setups[name], *cells))
    return "\n".join(lines)


def targets_table(races: Mapping[str, AudioRace]) -> str:
    head = ["Files", "", "Figure", "Target", "Met"]
    lines = [line(title, *cells) for title, race in races.items() for cells in _outcomes(race)]
    return "\n".join([line(*head), line(*["---"] * len(head)), *lines])


def _outcomes(race: AudioRace) -> Iterator[list[str]]:
    for name in OURS:
        for rivals, (peers, least) in TARGETS.items():
            ratio, met = against_fastest(race, name, peers, least)
            if ratio:
                yield [f"{OURS[name][0]}, against {rivals}", ratio, f"at least {least}", met]
    if (padding := race.padding.get("feedline")) is not None:
        met = "yes" if padding < MOST_PADDING else "no"
        yield ["Feedline's padding", f"{padding:.1%}", f"under {MOST_PADDING:.0%}", met]
