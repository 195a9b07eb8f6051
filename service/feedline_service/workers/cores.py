"""How many cores this process may really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(system_root: Path = Path("/")) -> int:
    """Affinity does not reveal a quota, nor a quota affinity, so the smaller counts."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(quota) for quota in _quotas(system_root))])


def _quotas(system_root: Path) -> Iterator[float]:
    """The CPU quota of each control group above this process, version 1 or 2."""
    try:
        memberships = (system_root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = system_root / "sys/fs/cgroup" / controllers / level
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)
