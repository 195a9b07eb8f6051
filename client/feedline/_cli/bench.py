"""`feedline bench`."""

from feedline._cli.flags import Commands


def add_commands(commands: Commands) -> None:
    pass
