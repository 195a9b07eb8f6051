"""Folders for work in hand, which are removed even if their owner is killed.

Each holds a file that its owner keeps locked. The system drops that lock however the owner ends.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_OWNER = "feedline-owner"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_QUIET_SECONDS = 3600  # Not every shared disk shows one machine's locks to another.


def this_boot() -> bytes:
    """Names this machine since it started. Its containers share the name."""
    return _BOOT_ID.read_bytes() if _BOOT_ID.exists() else os.fsencode(os.uname().nodename)


@contextlib.contextmanager
def scratch_in(parent: Path, prefix: str = "") -> Iterator[Path]:
    """An empty folder, which may be renamed to keep it."""
    held = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        with (draft := held / "unlocked").open("wb", 0) as owner:
            with contextlib.suppress(OSError):  # With no lock, it must not pass for a dead one's.
                fcntl.flock(owner, fcntl.LOCK_EX)
                owner.write(this_boot())
                draft.rename(held / _OWNER)
            (work := held / "work").mkdir()
            yield work
    finally:
        _remove(held)


def has_owner(held: Path) -> bool:
    return (held / _OWNER).exists()


def clear_orphans(parent: Path, prefix: str = "") -> None:
    for owner in parent.glob(f"{prefix}*/{_OWNER}"):
        with contextlib.suppress(OSError):
            if _is_dead(owner):
                _remove(owner.parent)


def _is_dead(owner: Path) -> bool:
    with owner.open("r+b", 0) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if file.read() == this_boot():
            return True
    last_write = max(each.stat().st_mtime for each in owner.parent.rglob("*"))
    return time.time() - last_write > _QUIET_SECONDS


def _remove(held: Path) -> None:
    """The owner's file goes last, so that a removal which is cut short is taken up again."""
    if not held.is_symlink():
        shutil.rmtree(held / "work", ignore_errors=True)
        shutil.rmtree(held, ignore_errors=True)
