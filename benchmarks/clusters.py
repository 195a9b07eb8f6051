"""A real Dask scheduler and workers, as separate processes on loopback. The tests use it too."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


class Cluster:
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self._processes: list[subprocess.Popen[bytes]] = []
        contact = self.folder / "scheduler.json"
        flags = ["--port=0", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={contact}"]
        self.scheduler = self._start("distributed.cli.dask_scheduler", *flags)
        deadline = time.monotonic() + 60
        while not (contact.exists() and contact.read_text().endswith("}")):
            if time.monotonic() > deadline or self.scheduler.poll() is not None:
                self.__exit__()
                raise RuntimeError("the scheduler did not start")
            time.sleep(0.05)
        self.address = json.loads(contact.read_text())["address"]

    def add_worker(self, threads: int = 1, **env: str) -> subprocess.Popen[bytes]:
        flags = [f"--nthreads={threads}", "--no-nanny", "--dashboard-address=127.0.0.1:0"]
        flags.append(f"--local-directory={self._scratch.name}")
        return self._start("distributed.cli.dask_worker", self.address, *flags, **env)

    def _start(self, module: str, *arguments: str, **env: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", module, "--host=127.0.0.1", "--no-dashboard", *arguments]
        env = {**os.environ, "DASK_LOGGING__DISTRIBUTED": "warning", **env}
        self._processes.append(subprocess.Popen(command, cwd=self._scratch.name, env=env))
        return self._processes[-1]

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
        self._scratch.cleanup()
