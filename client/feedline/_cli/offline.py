"""The commands that need no running server."""

from pathlib import Path

from feedline._cli.flags import Commands, command
from feedline._service import import_service


def add_commands(commands: Commands) -> None:
    demo = command(
        commands, "demo", _demo, "Start a server, stream two epochs and draw a contact sheet."
    )
    demo.add_argument("data", nargs="?", type=Path, help="an image folder (default: make one)")
    demo.add_argument("--out", type=Path, default="feedline-demo", help="default: %(default)s")


def _demo(data: Path | None, out: Path) -> None:
    import_service("demo").run_demo(data, out)
