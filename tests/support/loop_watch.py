"""Notes each use of some folders that a thread makes while it runs an event loop."""

import asyncio
import contextlib
import os
import sys
import time
import traceback
from functools import wraps

_UNAUDITED = ("stat", "lstat", "readlink", "access", "statvfs", "fsync")
_AUDITED = ("open", "os.", "shutil.", "tempfile.", "pathlib.", "glob.", "mmap.", "fcntl.")


def on_each_use(folders, act):
    """Calls `act(event, path)` before a file under one of the folders is used."""
    folders, readlink = tuple(map(str, folders)), os.readlink

    def hook(event, arguments):
        if not (event.startswith(_AUDITED) and arguments) or event in ("os.kill", "os.killpg"):
            return
        if isinstance(path := arguments[0], int):
            try:
                path = readlink(f"/proc/self/fd/{path}")
            except OSError:
                return
        if isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).startswith(folders):
            act(event, os.fsdecode(path))

    def audited(name, function):
        @wraps(function)
        def call(*arguments, **options):
            hook(f"os.{name}", arguments)
            return function(*arguments, **options)

        return call

    sys.addaudithook(hook)
    for name in _UNAUDITED:
        setattr(os, name, audited(name, getattr(os, name)))


def watch(folders, log):
    """Reading a mapped file makes no call to the system, so its readers are watched too."""
    from feedline_service.order.epoch_order import EpochOrder
    from feedline_service.sources.text.packed import PackedReader
    from feedline_service.storage.index import Index

    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(event, path):
        if asyncio._get_running_loop():
            frames = [*traceback.walk_stack(sys._getframe(2))][:25]
            places = " < ".join(f"{frame.f_code.co_qualname}:{line}" for frame, line in frames)
            os.write(descriptor, f"{event} {path} in {places}\n".encode())

    def noting(function, reads):
        def call(self, *arguments):
            if reads(self, *arguments):
                note(function.__qualname__, "an index")
            return function(self, *arguments)

        return call

    Index.blob = noting(Index.blob, lambda *_: True)
    EpochOrder.at = noting(EpochOrder.at, lambda order, *_: order.groups or order._weighted)
    in_memory = set()
    PackedReader.page_in = noting(PackedReader.page_in, lambda _, ids: not in_memory.update(ids))
    PackedReader.read_stack = noting(PackedReader.read_stack, lambda _, ids: set(ids) - in_memory)
    on_each_use([*folders, *filter(None, sys.path)], note)


def stall(folder, trap):
    """While the file `trap` exists, each use of a path that holds its text waits."""

    def wait(_, path):
        with contextlib.suppress(FileNotFoundError):
            while trap.read_text() in path:
                trap.with_suffix(".sprung").touch()
                time.sleep(0.02)

    on_each_use([folder], wait)
