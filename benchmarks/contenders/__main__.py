"""The trainer's side of a contender. It takes one call a line, as JSON, and answers likewise."""

import gc
import importlib
import json
import os
import sys
import time

import numpy as np

from contenders.recipe import Batches
from harness import CORES

# Read and thrown away before each timed run, while the contender gets back into its stride.
LEAD_IN_BATCHES, LEAD_IN_SECONDS = 4, 0.3


class Trainer:
    def __init__(self, module: str) -> None:
        self._module = importlib.import_module(f"contenders.{module}")
        self._recipe = importlib.import_module(f"{self._module.__package__}.recipe").Recipe
        self._batches: Batches | None = None

    def setups(self, recipe: dict) -> list[str]:
        return list(self._module.setups(self._recipe(**recipe)))

    def start(self, recipe: dict, setup: str) -> None:
        self.close()
        self._batches = self._module.setups(self._recipe(**recipe))[setup]()

    def save_first(self, recipe: dict, setup: str, file: str) -> str | None:
        """Saves a stream's first batch, or says why there is none and lives on."""
        try:
            self.start(recipe, setup)
            np.save(file, next(self._batches))
        except Exception as error:
            return str(error) or repr(error)
        finally:
            self.close()
        return None

    def open(self, recipe: dict, setup: str, checked_batches: int) -> dict:
        """Starts a stream, and describes its first batches."""
        self.start(recipe, setup)
        described = [describe(next(self._batches)) for _ in range(checked_batches)]
        figures = np.mean([figures for _, figures in described], axis=0).tolist()
        return {
            "forms": sorted({form for form, _ in described}),
            "means": figures[:3],
            "spread": figures[3],
            "roughness": figures[4],
        }

    def join(self, url: str, seed: int, seconds: float) -> dict:
        """One turn as a job on a Feedline server that is already running."""
        self._batches = self._module.trainer(url, seed)
        turn = self.turn(seconds)
        self.close()
        return turn

    def take(self, samples: int) -> None:
        while samples > 0:
            samples -= len(next(self._batches))

    def values_per_sample(self, samples: int) -> float:
        """Takes so many. Padding makes this more than a sample has of its own."""
        taken = values = 0
        while taken < samples:
            batch = next(self._batches)
            taken, values = taken + len(batch), values + batch.size
        return values / taken

    def turn(self, seconds: float, lead_in_batches: int = LEAD_IN_BATCHES) -> dict:
        lead_in = self._read(LEAD_IN_SECONDS, lead_in_batches)
        started, cpu = time.perf_counter(), time.process_time()
        samples = self._read(seconds, CORES)
        return {
            "rate": samples / (time.perf_counter() - started),
            "cpu": (time.process_time() - cpu) / samples,
            "taken": lead_in + samples,
        }

    def close(self) -> None:
        if self._batches:
            self._batches.close()
        self._batches = None
        gc.collect()

    def _read(self, seconds: float, least: int) -> int:
        """Workers that make a batch each finish together, so only whole rounds of them count."""
        end, batches, samples = time.perf_counter() + seconds, 0, 0
        while batches < least or batches % CORES or time.perf_counter() < end:
            batches, samples = batches + 1, samples + len(next(self._batches))
        return samples


def describe(images: np.ndarray) -> tuple[str, list[float]]:
    form = f"{images.dtype} {images.shape}"
    planes = images if images.shape[1] == 3 else images.transpose(0, 3, 1, 2)
    rows = planes[:, :, ::4].astype(np.float32)
    figures = [*rows.mean(axis=(0, 2, 3)), rows.std(), np.abs(np.diff(rows)).mean()]
    return form, [float(figure) for figure in figures]


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print too.
    trainer = Trainer(sys.argv[1])
    print("null", file=answers, flush=True)
    try:
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(trainer, method)(*arguments)), file=answers, flush=True)
    finally:
        trainer.close()
