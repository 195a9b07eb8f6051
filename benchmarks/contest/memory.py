"""The rows about memory. They start new processes, which hold nothing from other rows."""

from functools import partial

from contenders.recipe import Recipe
from contest.arena import Arena

EPOCH_IMAGES, WATCHED_EPOCHS = 256, 5


def against_dataloader(arena: Arena, _: str) -> dict:
    arena.end_players()
    recipe, setups = (
        Recipe("train", arena.images),
        {"feedline": "", "earlier": "", "pytorch": "Pillow"},
    )
    entries = {}
    if arena.chosen(["pytorch"]):  # Feedline's trainer needs no torch, but most trainers have it.
        entries["torch-alone"] = {"runs": [arena.player("pytorch").megabytes()]}
    players = {name: arena.open(name, recipe, setups[name]) for name in arena.chosen(setups)}

    def turn(name: str) -> dict[str, float]:
        players[name].call("turn", arena.options.seconds / 2)
        return {name: players[name].megabytes()}

    runs = arena.interleave(partial(turn, name) for name in players)
    return entries | {name: {"setup": setups[name], "runs": runs[name]} for name in runs}


def over_epochs(arena: Arena, _: str) -> dict:
    """One reading after each short epoch."""
    arena.end_players()
    player, sizes = arena.open("feedline", Recipe("train", arena.copy_images(EPOCH_IMAGES))), []
    for _ in range(arena.options.epochs):
        player.call("take", EPOCH_IMAGES)
        sizes.append(player.megabytes())
    return {
        "late": {"setup": f"of {len(sizes)}", "runs": sizes[-WATCHED_EPOCHS:]},
        "early": {"runs": sizes[:WATCHED_EPOCHS]},
    }
