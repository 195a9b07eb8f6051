"""How a long put is going, for the other servers that share the state folder.

Behind a load balancer, whoever asks after a put may reach any of them. A notice is only a hint: it
lapses unless it is renewed, and one that cannot be written or read is no notice.
"""

import contextlib
import json
import time
import uuid
from pathlib import Path
from typing import Any

RENEW_SECONDS = 0.5
_LAPSE_SECONDS = {"progress": 10, "error": 60}
_VERSION = 1


class Notices:
    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "notices"

    def post(self, name: str, notice: dict[str, Any]) -> None:
        """The notice is `progress`, or an `error`."""
        draft = self._folder / f".{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            try:
                draft.write_text(json.dumps({"version": _VERSION, "notice": notice}))
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def withdraw(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / name).unlink()

    def read(self, name: str) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, KeyError):
            file = self._folder / name
            stored, age = json.loads(file.read_bytes()), time.time() - file.stat().st_mtime
            if stored["version"] == _VERSION:
                return {
                    key: value
                    for key, value in stored["notice"].items()
                    if age < _LAPSE_SECONDS[key]
                }
        return {}
