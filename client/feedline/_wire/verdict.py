"""Names what holds training back, from a server's stats and, if there is one, a loader's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

READING = "reading"
Stats = Mapping[str, Any]

_WAIT_THAT_MATTERS = 0.05
_NO_TRAINER = 0.98  # A loop that only waits tells nothing of the rate that training needs.
_BUSY = 0.75
_UNWANTED = 0.02  # Packed rows need no worker, however busy other pipelines keep the pool.


class Verdict(TypedDict):
    limit: Literal["trainer", "network", "storage", "workers", "server"] | None
    """None if these figures cannot tell."""
    stage: str | None
    """The workers' costliest stage, if they or storage are the limit."""
    more_workers: int | None
    """About how many more would end the wait."""
    text: str


def judge(servers: Sequence[Stats], loader: Stats | None = None) -> Verdict:
    """`servers` are the replicas that the loader draws from."""
    working = [server for server in servers if server["batches"]]
    if not working or (loader and not loader["batches"]):
        return _plain(None, "No batch has been read yet.")
    if loader and loader["waiting"] < _WAIT_THAT_MATTERS:
        share = f"{loader['waiting']:.0%}"
        return _plain("trainer", f"The trainer is the limit: it waits {share} of its time.")
    if loader and loader["finishing"] > 0.5:
        return _plain(
            "trainer",
            "The trainer's CPU is the limit: it is busy finishing batches. Give feedline.torch a "
            "device to finish them on, or end the chain in uint8.",
        )
    if behind := [server for server in working if _is_behind(server)]:
        return _within(behind, loader["waiting"] if loader else 1)
    if not loader:
        return _plain(None, "The server keeps up: the trainer or the network is the limit.")
    return _plain(
        "network",
        f"The network is the limit: batches are ready, but arrive at "
        f"{loader['bytes_per_second'] / 1e6:,.1f} MB/s. More workers would not help.",
    )


def _plain(limit: Literal["trainer", "network", "server"] | None, text: str) -> Verdict:
    return Verdict(limit=limit, stage=None, more_workers=None, text=text)


def _is_behind(server: Stats) -> bool:
    """Paused streams dilute the share of waiting, so less of it counts when the pool is busy."""
    return bool(server["starved"] >= (0.1 if server["pool"]["busy"] >= _BUSY else 0.5))


def _within(servers: Sequence[Stats], waiting: float) -> Verdict:
    server = max(servers, key=lambda each: each["pool"]["busy"])
    pool = server["pool"]
    if pool["busy"] < 0.4 or pool["wanted"] < _UNWANTED or not server["stages"]:
        return _plain(
            "server",
            "The server is the limit, and more workers would not help. Raise the batch "
            "size or --max-buffer-bytes, or add a replica.",
        )
    workers = sum(each["pool"]["workers"] for each in servers)
    if waiting < _NO_TRAINER:
        more = math.ceil(workers * waiting / (1 - waiting))
        advice = f"About {more} more worker{'s' * (more > 1)} would end the wait"
    else:
        each = 1e6 / sum(stage["microseconds"] for stage in server["stages"])
        more, advice = None, f"Each further worker adds about {each:,.0f} samples a second"
    if (share := server["storage_wait"]) > 0.5:
        text = (
            f"Storage is the limit: workers wait for it {share:.0%} of their time. {advice}, if "
            "it can take more reads at once; so might cache: true."
        )
        return Verdict(limit="storage", stage=READING, more_workers=more, text=text)
    top = max(server["stages"], key=lambda stage: stage["share"])
    text = (
        f"The workers are the limit, and {top['share']:.0%} of their time goes to {top['name']}. "
        f"{advice}, given a core each."
    )
    return Verdict(limit="workers", stage=top["name"], more_workers=more, text=text)
