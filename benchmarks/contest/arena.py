"""What the rows share: the data, the contenders' processes, and the taking of turns."""

import contextlib
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from contenders.recipe import SMALL_SIZE, Recipe
from contest.likeness import CHECKED_BATCHES, check_alike
from contest.player import Player
from harness import image_set

# Each contender's module, and the environment that it needs if that is not Feedline's own.
CONTENDERS = {
    "feedline": ("feedline", None),
    "feedline-shared": ("feedline", None),
    "feedline-local": ("feedline", None),
    "earlier": ("feedline", None),
    "dali": ("dali", ".venv-peers"),
    "mindspore": ("mindspore", ".venv-peers-mindspore"),
    "ffcv": ("ffcv", ".venv-peers-ffcv"),
    "spdl": ("spdl", ".venv-peers"),
    "grain": ("grain", ".venv-peers"),
    "pytorch": ("pytorch", ".venv-peers"),
    "pytorch-by-hand": ("pytorch_by_hand", ".venv-peers"),
    "tf-data": ("tf_data", ".venv-peers-tensorflow"),
    "tf-data-cache": ("tf_data", ".venv-peers-tensorflow"),
    "tf-data-service": ("tf_data_service", ".venv-peers-tensorflow"),
    "socket": ("bare_socket", None),
}
Runs = dict[str, list[float]]


class Arena(contextlib.ExitStack):
    contenders: ClassVar[Mapping[str, tuple[str, str | None]]] = CONTENDERS

    def __init__(self, options: Namespace, stored: dict) -> None:
        super().__init__()
        self.options, self.stored = options, stored
        self._players: dict[str, Player] = {}
        self._living = self.enter_context(contextlib.ExitStack())

    @cached_property
    def images(self) -> str:
        return self.copy_images(self.options.images)

    def copy_images(self, count: int) -> str:
        return str(self.enter_context(image_set(self.options.data, count, in_order=True)))

    @cached_property
    def small_arrays(self) -> str:
        """As many as CIFAR-10 has."""
        folder, rng = self.enter_context(tempfile.TemporaryDirectory()), np.random.default_rng(0)
        shape = (50_000, SMALL_SIZE, SMALL_SIZE, 3)
        np.save(Path(folder, "image.npy"), rng.integers(256, size=shape, dtype=np.uint8))
        np.save(Path(folder, "label.npy"), rng.integers(10, size=shape[0]))
        return folder

    def chosen(self, names: Iterable[str]) -> list[str]:
        wanted = {*(self.options.only or CONTENDERS)} - {
            None if self.options.earlier else "earlier"
        }
        return [name for name in names if name in wanted]

    def player(self, name: str) -> Player:
        if name not in self._players:
            self._players[name] = self.new_player(name)
        return self._players[name]

    def new_player(self, name: str, **variables: str) -> Player:
        player = Player(self.python(name), self.contenders[name][0], **variables)
        return self._living.enter_context(player)

    def python(self, name: str) -> Path:
        python = self.options.earlier if name == "earlier" else Path(sys.executable)
        if environment := self.contenders[name][1]:
            python = self.options.venvs / environment / "bin/python"
        if not python.exists():
            raise RuntimeError(f"{name} needs {python}: run `make peers`, or give --venvs")
        return python.absolute()

    def end_player(self, name: str) -> None:
        """So that one that has failed is started anew."""
        self._players.pop(name).end()

    def end_players(self) -> None:
        self._players.clear()
        self._living.close()

    def open(self, name: str, recipe: Recipe, setup: str = "") -> Player:
        """Starts a contender on a recipe, checks its output, and warms it up."""
        player, expected = self.player(name), _reference(replace(recipe, transport="tcp"))
        found = player.call("open", asdict(recipe), setup, CHECKED_BATCHES)
        check_alike(f"{name} ({setup or 'defaults'})", recipe, found, expected)
        if recipe.cache:
            player.call("take", 2 * len(recipe.files()))
        elif name.startswith("feedline") and recipe.kind != "small":
            player.call("take", len(recipe.files()))  # The first epoch has a row of its own.
        player.call("turn", self.options.seconds / 4)
        return player

    def interleave(
        self, turns: Iterable[Callable[[], Mapping[str, float]]], rounds: int | None = None
    ) -> Runs:
        """Each turn gives one or more named figures. Every other round goes backwards."""
        turns, runs = list(turns), {}
        for number in range(rounds or self.options.rounds):
            for turn in turns[:: -1 if number % 2 else 1]:
                for name, figure in turn().items():
                    runs.setdefault(name, []).append(figure)
                    say(f"round {number + 1}: {name}: {figure:,.1f}")
        return runs


def say(text: str) -> None:
    print(text, file=sys.stderr)


@cache
def _reference(recipe: Recipe) -> dict:
    with Player(Path(sys.executable), "reference") as player:
        return player.call("open", asdict(recipe), "", CHECKED_BATCHES)
