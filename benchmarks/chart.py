"""Draws the results of `targets.py` as an SVG bar chart, with a panel for each row."""

import argparse
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from contest import results
from contest.rows import ROWS, TITLES

HEADLINE = ["train", "train-plain", "validate", "validate-plain", "cache", "cache-plain"]
COLUMNS, MARGIN, GUTTER = 2, 28, 36
PANEL, LABELS, FIGURES = 424, 168, 54
HEADING, PITCH, BAR, BELOW = 50, 24, 15, 22
# It brings its own background, so it is readable even where the page's theme is not the system's.
STYLE = """
svg { --paper: #fff; --edge: #d8dee4; --ink: #1f2328; --soft: #59636e;
      --ours: #0969da; --theirs: #b6bfc9; font: 12.5px system-ui, sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --edge: #30363d; --ink: #f0f6fc; --soft: #9ea7b1;
        --ours: #4493f8; --theirs: #48515c }
}
text { fill: var(--soft) }
.card { fill: var(--paper); stroke: var(--edge) }
.title, .ratio { font-size: 14.5px; font-weight: 600; fill: var(--ink) }
.ratio { fill: var(--ours) }
.end { text-anchor: end }
rect { fill: var(--theirs) }
.ours rect { fill: var(--ours) }
.ours text { fill: var(--ink); font-weight: 600 }
path { stroke: var(--ink); opacity: .55; fill: none }
"""


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{classes}">{escape(words)}</text>'


def panel(row: str, entries: dict) -> Iterator[str]:
    yield text(0, 14, ROWS[row].title, "title")
    yield text(0, 33, ROWS[row].unit.replace("images", "Images"))
    if outcome := next(results.outcomes(row, entries), None):
        yield text(PANEL, 14, f"{outcome.ratio:.2f}\N{MULTIPLICATION SIGN}", "ratio end")
        yield text(PANEL, 33, TITLES[outcome.theirs], "end")
    scale = (PANEL - LABELS - FIGURES) / max(max(entry["runs"]) for entry in entries.values())
    for place, name in enumerate(sorted(entries, key=lambda name: -results.median(entries[name]))):
        runs, median = entries[name]["runs"], results.median(entries[name])
        top, low, high = HEADING + place * PITCH, min(runs) * scale, max(runs) * scale
        ours = any(name in goal.ours for goal in ROWS[row].goals)
        yield '<g class="ours">' if ours else "<g>"
        yield text(LABELS - 10, top + 12, TITLES[name], "end")
        yield f'<rect x="{LABELS}" y="{top}" width="{median * scale:.1f}" height="{BAR}" rx="2"/>'
        yield f'<path d="M{LABELS + low:.1f} {top + BAR / 2}H{LABELS + high:.1f}"/>'
        yield text(LABELS + high + 7, top + 12, results.figure(median))
        yield "</g>"


def chart(found: dict, rows: list[str]) -> str:
    parts, top = [], MARGIN
    for start in range(0, len(rows), COLUMNS):
        beside = rows[start : start + COLUMNS]
        for column, row in enumerate(beside):
            left = MARGIN + column * (PANEL + GUTTER)
            parts += [f'<g transform="translate({left} {top})">', *panel(row, found[row]), "</g>"]
        top += HEADING + PITCH * max(len(found[row]) for row in beside) + BELOW
    width = 2 * MARGIN + min(COLUMNS, len(rows)) * (PANEL + GUTTER) - GUTTER
    height = top + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" '
            f'height="{height}" viewBox="0 0 {width} {height}">',
            "<title>Feedline beside other loaders</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="card" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
            *parts,
            text(MARGIN, top + 4, "Bars are medians; lines span the runs."),
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file that targets.py wrote")
    parser.add_argument("svg", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=HEADLINE, help="two to a line")
    arguments = parser.parse_args()
    found = results.load(arguments.results)
    if missing := [row for row in arguments.rows if not found.get(row)]:
        sys.exit(f"{arguments.results} lacks {', '.join(missing)}: measure them, or give --rows")
    arguments.svg.write_text(chart(found, arguments.rows), encoding="utf-8")
