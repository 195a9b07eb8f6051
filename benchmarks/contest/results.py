"""The results file, and its tables.

The file maps a row to its entries. An entry has its `runs`, how it was `measured`, and for a peer
the `setup` that won its `trials`.
"""

import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contest.rows import AGAINST_EARLIER, ROWS, TITLES, Goal


@dataclass(frozen=True)
class Outcome:
    goal: Goal
    ours: str
    theirs: str
    ratio: float


def load(file: Path) -> dict:
    return json.loads(file.read_text()) if file.exists() else {}


def save(file: Path, results: dict) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1) + "\n")


def median(entry: dict) -> float:
    return statistics.median(entry["runs"])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def outcomes(row: str, entries: dict) -> Iterator[Outcome]:
    medians = {name: median(entry) for name, entry in entries.items()}
    for goal in (*ROWS[row].goals, AGAINST_EARLIER):
        ours, theirs = (
            max(medians.keys() & set(side), key=medians.get, default=None)
            for side in (goal.ours, goal.theirs)
        )
        if ours and theirs:
            yield Outcome(goal, ours, theirs, medians[ours] / medians[theirs])


def tables(results: dict) -> str:
    targets = ["| Work | | Against | Ratio | Target | Met |", "|---" * 6 + "|"]
    details = ["| Work | | Set-up | Median | Range | Runs |", "|---" * 6 + "|"]
    for row in filter(results.__contains__, ROWS):
        entries, work = results[row], f"{ROWS[row].title}, {ROWS[row].unit}"
        targets += [_target_line(work, entries, each) for each in outcomes(row, entries)]
        for name, entry in entries.items():
            runs = entry["runs"]
            spread = f"{figure(min(runs))} to {figure(max(runs))}"
            cells = [entry.get("setup", ""), figure(median(entry)), spread, str(len(runs))]
            details.append(line(work, TITLES[name], *cells))
            work = ""
    return "\n".join([*details, "", *targets])


def _target_line(work: str, entries: dict, outcome: Outcome) -> str:
    goal, ratio, sides = outcome.goal, outcome.ratio, (outcome.ours, outcome.theirs)
    target, met = "", ""
    if goal.least:
        target, met = f"at least {goal.least:g}", "yes" if ratio >= goal.least else "no"
    elif goal.most:
        target, met = f"at most {goal.most:g}", "yes" if ratio <= goal.most else "no"
    if entries[outcome.ours]["measured"] != entries[outcome.theirs]["measured"]:
        met += " (from separate runs)"
    figures = [f"{TITLES[name]}: {figure(median(entries[name]))}" for name in sides]
    return line(work, *figures, f"{ratio:.3f}" if ratio < 0.1 else f"{ratio:.2f}", target, met)


def line(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"
