"""`feedline bench`."""

import json
import math
import time
from collections.abc import Mapping
from typing import Any

from feedline._api.client import Client
from feedline._cli.flags import Commands, add_json_flag, add_server_flags, command, is_spec_file
from feedline._errors import UsageError
from feedline._loading.options import LoaderOptions

_BAR = 24


def add_commands(commands: Commands) -> None:
    bench = command(commands, "bench", _bench, "Stream a pipeline, and say what limits its speed.")
    bench.add_argument("name", help="a pipeline on the server")
    bench.add_argument("--seconds", type=float, default=5.0, help="default: %(default)s")
    bench.add_argument(
        "--step-time",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="what your model takes for a batch, to learn how many workers would keep it fed",
    )
    bench.add_argument("--batch-size", type=int, metavar="N", help="default: the spec's")
    add_json_flag(bench)
    add_server_flags(bench)


def _bench(
    name: str,
    seconds: float,
    step_time: float,
    batch_size: int | None,
    as_json: bool,
    **server: Any,
) -> None:
    if not (0 < seconds < math.inf and 0 <= step_time < math.inf):
        raise UsageError("--seconds should be above 0, and --step-time 0 or more")
    if is_spec_file(name):
        raise UsageError(f"bench takes a pipeline's name; first run: feedline put {name}")
    client = Client(**server)
    options = LoaderOptions(rank=0, world_size=1, batch_size=batch_size)
    with client.loader(name, **options) as loader:
        batches = loader.forever()
        next(batches)  # Start-up is no part of the rate.
        loader.stats(reset=True)
        while loader.stats()["seconds"] < seconds:
            if step_time:
                time.sleep(step_time)
            next(batches)
        report = {
            "loader": loader.stats(),
            "server": client.stats(name),
            "verdict": loader.verdict(),
        }
    print(json.dumps(report, indent=2) if as_json else _for_people(name, **report))


def _for_people(
    name: str, loader: Mapping[str, Any], server: Mapping[str, Any], verdict: Mapping[str, Any]
) -> str:
    pool, width = server["pool"], max((len(stage["name"]) for stage in server["stages"]), default=0)
    lines = [
        f"{name}: {loader['samples_per_second']:,.0f} samples/s, "
        f"{loader['bytes_per_second'] / 1e6:,.1f} MB/s",
        f"trainer  waited {loader['waiting']:.0%} of {loader['seconds']:.1f} s",
        f"workers  {pool['workers']}, {pool['busy']:.0%} busy, {pool['queued']} tasks queued",
        f"samples  {server['samples']:,} served, {server['bad_samples']:,} bad",
    ]
    if cache := server["cache"]:
        lines.append(f"cache    {cache['hits']:,} hits, {cache['misses']:,} misses")
    lines += ["", f"{'STAGE':{width}}  {'us/SAMPLE':>9}  SHARE"]
    lines += (
        f"{stage['name']:{width}}  {stage['microseconds']:9,.0f}  {stage['share']:5.0%}  "
        f"{'#' * round(_BAR * stage['share'])}".rstrip()
        for stage in server["stages"]
    )
    return "\n".join([*lines, "", *server["rewrites"], verdict["text"]])
