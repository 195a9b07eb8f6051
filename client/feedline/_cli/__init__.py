"""The `feedline` command."""

import argparse
import sys
from collections.abc import Sequence

from feedline._cli import bench, offline, pipelines, serve
from feedline._errors import FeedlineError
from feedline._version import VERSION


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    try:
        arguments.pop("run")(**arguments)
    except FeedlineError as error:
        print(f"feedline: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("feedline", description="Streams batches to trainers.")
    parser.add_argument("--version", action="version", version=f"feedline {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (serve, offline, pipelines, bench):
        module.add_commands(commands)
    return parser
