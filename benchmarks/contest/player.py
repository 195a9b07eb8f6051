"""A contender's process. Between calls it is suspended with all its children.

So it pays for its imports once, takes no CPU from the others, and cannot make batches ahead.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import psutil

BENCHMARKS = Path(__file__).resolve().parents[1]


class Player:
    def __init__(self, python: Path, module: str, **variables: str) -> None:
        self._module, self._scratch = module, tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "contenders", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self._scratch.name,
                env=os.environ | {"PYTHONPATH": str(BENCHMARKS)} | variables,
            )
        self.trainer = psutil.Process(self._process.pid)
        self._family = [self.trainer]
        self.answer()

    def call(self, method: str, *arguments: object) -> Any:
        self.ask(method, *arguments)
        return self.answer()

    def ask(self, method: str, *arguments: object) -> None:
        self._to_all(psutil.Process.resume)
        with contextlib.suppress(BrokenPipeError):  # `answer` will say why it has gone.
            print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)

    def answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._module} failed:\n{self._log.read_text()[-4000:]}")
        self._to_all(psutil.Process.suspend)  # At once, and then any that are new.
        self._family = [self.trainer, *self.trainer.children(recursive=True)]
        self._to_all(psutil.Process.suspend)
        return json.loads(line)

    def megabytes(self) -> float:
        """The proportional set size of all its processes."""
        return sum(process.memory_full_info().pss for process in self._family) / 1e6

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        self._to_all(psutil.Process.resume)
        if not self._process.stdout.closed:
            with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
                self._process.communicate(timeout=10)
        self._to_all(psutil.Process.kill)
        self._scratch.cleanup()

    def _to_all(self, action: Any) -> None:
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(process)
