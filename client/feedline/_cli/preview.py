"""`feedline preview`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from feedline._api.client import Client
from feedline._cli.flags import Commands, add_json_flag, add_server_flags, command, is_spec_file
from feedline._cli.offline import add_spec_file_flags
from feedline._cli.output import plain, print_json, print_table
from feedline._errors import UsageError
from feedline._remote.endpoint import pipeline_path
from feedline._service import import_service
from feedline._specs.values import MAX_BATCH_SIZE, MAX_COUNT

_CELL = 60
# The default, the least, the most, and the meaning.
_ADDRESS = {
    "epoch": (0, 0, MAX_COUNT, "the epoch"),
    "step": (0, 0, MAX_COUNT, "the step within it"),
    "rank": (0, 0, MAX_COUNT, "whose batch it is"),
    "world_size": (1, 1, MAX_COUNT, "the number of ranks"),
    "batch_size": (None, 1, MAX_BATCH_SIZE, "for each rank"),
    "seed": (None, 0, MAX_COUNT, "of the order and the random ops"),
    "first": (0, 0, MAX_COUNT, "the first row of the batch to draw"),
    "count": (64, 1, 256, "the most rows to draw"),
}


def add_commands(commands: Commands) -> None:
    preview = command(commands, "preview", _preview, "Draw any batch as the model will see it.")
    preview.add_argument("pipeline", help="a YAML or JSON file, or a pipeline's name on a server")
    files = (
        "a .png file, a .webp in which clips play, or a .wav of the sounds (default: %(default)s)"
    )
    preview.add_argument("--out", type=Path, default="preview.png", help=files)
    add_json_flag(preview)
    which = preview.add_argument_group("which batch")
    for name, (default, least, most, meaning) in _ADDRESS.items():
        shown = "the spec's" if default is None else default
        which.add_argument(
            "--" + name.replace("_", "-"),
            type=_within(least, most),
            default=default,
            metavar="N",
            help=f"{meaning} (default: {shown})",
        )
    add_spec_file_flags(preview.add_argument_group("for a file"))
    add_server_flags(preview.add_argument_group("for a server"))


def _within(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            bound = "up" if most == MAX_COUNT else f"to {most:,}"
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} {bound}")
        return int(text)

    return parse


def _preview(pipeline: str, out: Path, as_json: bool, **flags: Any) -> None:
    address = {name: value for name in _ADDRESS if (value := flags.pop(name)) is not None}
    site = {name: flags.pop(name) for name in ("data_root", "plugin", "workers", "allow_hub")}
    if (form := out.suffix.lower()[1:]) not in ("png", "webp", "wav"):
        raise UsageError(
            f"--out should name a .png file, or .webp to play clips, or .wav for sound, got {out}"
        )
    if is_spec_file(pipeline):
        file = import_service("offline").SpecFile(Path(pipeline), **site)
        sheet, batch = file.preview(form, **address)
    else:
        client, path, query = Client(**flags), pipeline_path(pipeline), urlencode(address)
        sheet, batch = (client._get(f"{path}/preview.{each}?{query}") for each in (form, "json"))
    try:
        out.write_bytes(sheet)
    except OSError as error:
        raise UsageError(f"cannot write {out} ({error.strerror}); choose another --out") from None
    for sample in batch["samples"]:
        for field in sample["fields"]:
            del field["picture"]
    if as_json:
        print_json({"file": str(out), **batch})
    else:
        _print_batch(batch)
        if form == "wav":
            _print_unplayed(batch)
        how = "can be heard" if form == "wav" else "is drawn"
        print(f"\nEpoch {batch['epoch']}, step {batch['step']} {how} in {out}")


def _print_batch(batch: dict[str, Any]) -> None:
    fields = batch["samples"][0]["fields"]
    classes = [field["name"] for field in fields if field["is_class"]]
    shown = classes or [field["name"] for field in fields[:3]]
    rows = (
        [
            sample["row"],
            sample["id"],
            sample["name"] + " (filler)" * (sample["position"] is None),
            *(_in_short(field) for field in sample["fields"] if field["name"] in shown),
        ]
        for sample in batch["samples"]
    )
    print_table(["ROW", "ID", "SAMPLE", *(plain(name.upper()) for name in shown)], rows)
    for sample in batch["samples"]:
        for problem in filter(None, (field.get("problem") for field in sample["fields"])):
            print(plain(f"Cannot show {sample['name']}: {problem}"))
    for bad in batch["skipped"]:
        print(plain(f"Skipped {bad['name']}: {bad['reason']}"))


def _print_unplayed(batch: dict[str, Any]) -> None:
    for sample in batch["samples"]:
        for field in sample["fields"]:
            if field["sound"] and (note := field["sound"]["unplayed"]):
                print(plain(f"Row {sample['row']}, {field['name']}: {note}"))


def _in_short(field: dict[str, Any]) -> str:
    tokens = (token["text"] for token in field["tokens"] or () if not token.get("is_partial"))
    text: str = "|".join(tokens) or field["text"]
    return text if len(text) <= _CELL else text[: _CELL - 3] + "..."
