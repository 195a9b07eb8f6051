"""How a long put is going, for the other servers that share the state folder.

Behind a load balancer, whoever asks after a put may reach any of them. A notice of progress stays
locked by its server, which is how the others can tell that it has died. Notices are only hints: one
that cannot be written or read is no notice.
"""

import contextlib
import fcntl
import json
import os
import time
import uuid
from pathlib import Path
from typing import IO, Any

from feedline._errors import UnavailableError, to_problem
from feedline_service.storage.state import UNREADABLE

RENEW_SECONDS = 0.5
_FAILURES_KEPT_SECONDS = 60
_VERSION = 1
_ABANDONED = UnavailableError("the server that was indexing it has stopped; put it again")


class Notices:
    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "notices"
        self._held: dict[str, IO[str]] = {}

    def post(self, name: str, notice: dict[str, Any]) -> None:
        """The notice is `progress`, perhaps `waiting`, or an `error`. An empty one withdraws."""
        if not notice:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()
            self._let_go(name)
            return
        draft = self._folder / f".{uuid.uuid4().hex}"
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            self._folder.mkdir(exist_ok=True)
            cleanup.callback(draft.unlink, missing_ok=True)
            file = cleanup.enter_context(draft.open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            # Beside the notice, which a released server would ignore for having another key.
            stored = {"version": _VERSION, "notice": (known := dict(notice))}
            if known.pop("waiting", False):
                stored["waiting"] = True
            print(json.dumps(stored), file=file, flush=True)
            draft.replace(self._folder / name)
            self._let_go(name)
            if "progress" in notice:
                self._held[name] = file
                cleanup.pop_all()

    def withdraw_own(self, name: str) -> None:
        """Leaves alone a notice that another server has posted since."""
        with contextlib.suppress(OSError, KeyError):
            if os.fstat(self._held[name].fileno()).st_nlink:
                (self._folder / name).unlink()
        self._let_go(name)

    def overrule(self, name: str, successor: str) -> None:
        """Asks whoever is indexing the name to stop, unless its spec has this digest."""
        with contextlib.suppress(OSError):
            (self._folder / f".{name}.overruled").write_text(f"{successor} {uuid.uuid4().hex}")

    def overruling(self, name: str) -> str:
        """The latest. It begins with the successor's digest, and differs from all before it."""
        with contextlib.suppress(*UNREADABLE):
            return (self._folder / f".{name}.overruled").read_text()
        return ""

    def _let_go(self, name: str) -> None:
        if file := self._held.pop(name, None):
            file.close()

    def read(self, name: str) -> dict[str, Any]:
        with (
            contextlib.suppress(*UNREADABLE),
            (self._folder / name).open() as file,
        ):
            stored = json.load(file)
            if stored["version"] != _VERSION:
                return {}
            notice = dict(stored["notice"])
            if set(notice) not in ({"progress"}, {"error"}):
                return {}
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return notice | ({"waiting": True} if stored.get("waiting") else {})
            facts = os.fstat(file.fileno())
            if not facts.st_nlink:  # Replaced or withdrawn since it was opened.
                return self.read(name)
            if time.time() - facts.st_mtime < _FAILURES_KEPT_SECONDS:
                return notice if "error" in notice else {"error": to_problem(_ABANDONED)}
        return {}
