"""One version of a pipeline, indexed and ready to serve. It never changes."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from feedline._specs.pipeline import PipelineSpec
from feedline._wire.fingerprint import Fingerprint
from feedline_service.grouping import GroupedInterleaving, Groups
from feedline_service.index import digest
from feedline_service.interleaving import Interleaving
from feedline_service.mixing import Mixer
from feedline_service.order import permute
from feedline_service.padding import plan_padding
from feedline_service.roots import printable
from feedline_service.runner import Draw, Recipe, Runner
from feedline_service.sources.reader import Site

_NOT_TRANSFORMS = ("size", "group_by", "group_size")
_PART_DIGITS = 16
_DRAWN_AHEAD = 1024
_POSITIONS_AHEAD = 8192  # A weighted order's cost grows with the stretch that it spans.
_DRAWS_KEPT = 256


class Hosted:
    def __init__(self, spec: PipelineSpec, index_folder: Path, site: Site) -> None:
        self.spec, self.limits = spec, site.limits
        self.recipe = Recipe(
            uuid.uuid4().hex,
            spec.model_copy(update={"source": spec.source._for_reading()}),
            index_folder,
            site,
        )
        runner = Runner(self.recipe)
        self.recipe = replace(self.recipe, code=runner.code)
        self.is_remote = runner.reader.is_remote
        self.plan, self.summary, self.name_of = (
            runner.plan,
            runner.index.summary,
            runner.reader.name,
        )
        self.samples = runner.reader.epoch_length
        self.paddings = plan_padding(spec.batch, self.plan.fields)
        batch = spec.batch
        self.mixer = (
            Mixer.of(batch.mix, self.plan.fields, self.summary.about) if batch.mix else None
        )
        self._groups = Groups.stored_in(index_folder, batch.group_size) if batch.group_by else None
        self._weighted: Interleaving | GroupedInterleaving | None = None
        if shares := runner.reader.shares:
            self._weighted = Interleaving(shares, spec.shuffle)
            if self._groups:
                self._weighted = GroupedInterleaving(self._weighted, self._groups, batch.group_size)
        self._known_warnings = [*self.summary.about.get("warnings", ()), *self.plan.notes.warnings]
        self.fingerprint = self._fingerprint(runner.tables.by_path, runner.code["kernels"])
        self._drawn: dict[tuple[int, int, range], Draw] = {}
        self.slice_index = runner.slice_index
        self.seconds_per_sample: float | None = None
        """A running estimate that sizes tasks. It has no bearing on their results."""

    def _fingerprint(self, tables: dict[str, Any], kernels: object) -> Fingerprint:
        document = self.spec._document()
        batch = {
            key: value
            for key, value in document.get("batch", {}).items()
            if key not in _NOT_TRANSFORMS
        }
        groups = self._groups and [self._groups.digest(), self.spec.batch.group_size]
        parts = (
            [
                self.summary.content,
                self.samples,
                self.spec.shuffle,
                self.spec.source._code_version(),
                [entry["table"] for entry in tables.values()],
                groups,
            ],
            [
                document.get("transforms", []),
                batch,
                self.spec.on_error,
                self.plan.notes.code_versions,
            ],
            kernels,
        )
        return Fingerprint(*(digest(part)[:_PART_DIGITS] for part in parts))

    def draw(self, seed: int, epoch: int, positions: Sequence[int]) -> Draw:
        """The samples at these positions of an epoch's order."""
        if not isinstance(positions, range):
            return self._draw(seed, epoch, positions)
        ahead = min(_DRAWN_AHEAD, _POSITIONS_AHEAD // positions.step)
        if not 0 < len(positions) < ahead:
            return self._draw(seed, epoch, positions)
        # Drawing thousands costs little more than drawing one, so a rank's next batches come too.
        within = positions.start // positions.step % ahead
        run = range(positions.start - within * positions.step, self.samples, positions.step)
        if (key := (seed, epoch, run[: 2 * ahead])) not in self._drawn:
            if len(self._drawn) >= _DRAWS_KEPT:
                del self._drawn[next(iter(self._drawn))]
            self._drawn[key] = self._draw(*key)
        return self._drawn[key].part(within, within + len(positions))

    def _draw(self, seed: int, epoch: int, positions: Sequence[int]) -> Draw:
        ids = np.array(positions, np.int64)
        if self._weighted:
            ids, occurrences = self._weighted.at(ids, seed, epoch)
            return Draw(seed, epoch, ids.tolist(), occurrences.tolist())
        if self._groups:
            ids = (
                self._groups.shuffled(ids, seed, epoch)
                if self.spec.shuffle
                else self._groups.in_order(ids)
            )
        elif self.spec.shuffle:
            ids = permute(ids, self.samples, seed, epoch)
        return Draw(seed, epoch, ids.tolist(), [0] * len(ids))

    def warnings(self, indexed_at: float) -> Iterator[str]:
        yield from self._known_warnings
        for place in self.summary.watched:
            with contextlib.suppress(OSError):
                if (
                    os.stat(os.path.join(self.recipe.site.roots.folders[0], place)).st_mtime
                    > indexed_at
                ):
                    yield (
                        f"{printable(place)} has changed since it was indexed; to take that in, "
                        "run `feedline put --replace` with the spec"
                    )
                    return

    def describe(self) -> dict[str, Any]:
        fields = self.plan.fields | (self.mixer.fields if self.mixer else {})
        return {
            "samples": self.samples,
            "fields": {name: field.describe() for name, field in fields.items()},
            "batch": self.spec.batch.model_dump(mode="json"),
            "shuffle": self.spec.shuffle,
            "seed": self.spec.seed,
            "fingerprint": str(self.fingerprint),
            "kernels": sorted(self.plan.notes.implementations),
            "spec": self.spec._document(),
            **self.summary.about,
            **self.plan.notes.about,
            **({"warnings": self._known_warnings} if self._known_warnings else {}),
        }
