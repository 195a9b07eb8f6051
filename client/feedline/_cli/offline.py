"""The commands that need no running server."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline._cli.flags import Commands, add_json_flag, command, setting
from feedline._cli.output import plain, print_json, print_table
from feedline._errors import DataError
from feedline._service import import_service

_MOST_LISTED, _MOST_LETTERS = 100, 2000


def add_commands(commands: Commands) -> None:
    demo = command(
        commands, "demo", _demo, "Start a server, stream two epochs and draw a contact sheet."
    )
    demo.add_argument("data", nargs="?", type=Path, help="an image folder (default: make one)")
    demo.add_argument("--out", type=Path, default="feedline-demo", help="default: %(default)s")

    check = command(
        commands, "check", _check, "Show each field after each op of a spec, and try its samples."
    )
    check.add_argument("spec", type=Path, help="a YAML or JSON file")
    check.add_argument(
        "--all", dest="every_sample", action="store_true", help="try every sample, not one batch"
    )
    add_json_flag(check)
    add_spec_file_flags(check)
    check.epilog = "It needs no server. The exit status is 1 if the chain or any sample fails."


def add_spec_file_flags(parser: argparse._ActionsContainer) -> None:
    roots = "a folder or URL that the spec may read; relative paths are under the first"
    setting(parser, "--data-root", f"{roots} (default: here)", repeatable=True, metavar="DIR")
    plugins = "a module or .py file of your own ops and sources"
    setting(parser, "--plugin", plugins, repeatable=True, metavar="MODULE")
    workers = "worker processes, or 0 to let a debugger stop in your code (default: one a core)"
    setting(parser, "--workers", workers, type=int, metavar="N")
    hub = "let the spec name tokenizers on the Hugging Face hub"
    setting(parser, "--allow-hub", hub, action="store_true")


def _demo(data: Path | None, out: Path) -> None:
    import_service("demo").run_demo(data, out)


def _check(spec: Path, every_sample: bool, as_json: bool, **site: Any) -> None:
    report = import_service("offline").SpecFile(spec, **site).check(every_sample)
    bad, checked, samples = report["bad"], report["checked"], report["samples"]
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    more = f" ({checked:,} of {samples:,} were tried; --all tries all)" * (checked < samples)
    if bad:
        raise DataError(f"{len(bad):,} of {checked:,} samples would fail{more}")
    if not as_json:
        print(f"\nNo sample fails{more or f', out of {samples:,}'}.")


def _print_report(report: dict[str, Any]) -> None:
    print_table(("AFTER", "FIELD", "TYPE", "IN ONE SAMPLE"), _changes(report["stages"]))
    for name, passages in report["texts"].items():
        _print_text(f"{name} of {report['example']}", passages)
    if members := report["members"]:
        print()
        print_table(
            ("MEMBER", "SAMPLES", "TOKENS", "AN EPOCH TAKES", "PASSES"), map(_share, members)
        )
    if left_out := report["left_out"]:
        print()
        examples = report["left_out_examples"]
        counts = ((f"{n:,}", why, ", ".join(examples.get(why, ()))) for why, n in left_out.items())
        print_table(("LEFT OUT", "WHAT", "SUCH AS"), counts)
    for warning in report["warnings"]:
        print(f"\nWarning: {plain(warning)}")
    if bad := report["bad"]:
        print()
        rows = (
            (each["id"], each["name"], each["op"], each["reason"]) for each in bad[:_MOST_LISTED]
        )
        print_table(("ID", "BAD SAMPLE", "FAILS IN", "REASON"), rows)
        if len(bad) > _MOST_LISTED:
            print(f"and {len(bad) - _MOST_LISTED:,} more, which --json lists")


def _print_text(title: str, passages: list[dict[str, Any]]) -> None:
    has_labels = any(each["is_learnt"] is not None for each in passages)
    print(f"\n{plain(title)}{', with what is learnt in [[ ]]' * has_labels}:")
    text = "".join(
        f"[[{each['text']}]]" if each["is_learnt"] else each["text"] for each in passages
    )
    for line in (text[:_MOST_LETTERS] + " ..." * (len(text) > _MOST_LETTERS)).split("\n"):
        print(f"  {plain(line)}".rstrip())


def _share(member: dict[str, Any]) -> tuple[str, ...]:
    samples, tokens, taken = member["samples"], member["tokens"], sum(member["counts"])
    counts = f"{samples:,}", f"{tokens:,}" if tokens else "", f"{taken:,}"
    return member["name"] or member["place"], *counts, f"{taken / samples:,.2f}"


def _changes(stages: list[dict[str, Any]]) -> Iterator[tuple[str, str, str, str]]:
    """What each op changes, and then all that a batch holds."""
    before: dict[str, Any] = {}
    for stage in stages:
        fields = stage["fields"]
        rows = [_cells(name, field) for name, field in fields.items() if field != before.get(name)]
        rows += [(name, "(gone)", "") for name in before if name not in fields]
        yield from _titled(stage["op"], rows or [("", "(the same)", "")])
        before = fields
    yield from _titled("in the end", [_cells(*each) for each in before.items()])


def _cells(name: str, field: dict[str, Any]) -> tuple[str, str, str]:
    return (
        name,
        field["type"],
        "" if field["example"] in (None, field["type"]) else field["example"],
    )


def _titled(title: str, rows: list[tuple[str, str, str]]) -> list[tuple[str, str, str, str]]:
    return [("" if place else title, *row) for place, row in enumerate(rows)]
