"""A chain that is run while a source is indexed. It is sent to workers, which lower it again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from feedline._errors import ConflictError
from feedline._specs.op import Op
from feedline._version import VERSION
from feedline_service.core.digests import digest
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Fields, Sample
from feedline_service.sources.reader import Reader, Scan
from feedline_service.storage.site import Site
from feedline_service.transforms.planner import Plan, plain_plan
from feedline_service.transforms.steps import Step, run_steps
from feedline_service.transforms.vocabularies import VocabularyMaker


@dataclass(frozen=True)
class LoweredChain:
    ops: Sequence[Op]
    given: Fields
    site: Site
    folder: Path
    """The index that is being made."""
    vocabularies: dict[str, Any]
    implementations: set[str]
    """Where it was first lowered, and so what each worker must have."""
    chosen: Sequence[int] | None = None
    """The places of the steps that are run, unless all are."""

    @classmethod
    def of(cls, ops: Sequence[Op], reader: Reader[Any], scan: Scan) -> "LoweredChain":
        folder = scan.index.folder
        maker = VocabularyMaker(scan.site, reader, scan.report, scan.spread, folder)
        given = reader.index.summary.fields
        notes = plain_plan(ops, given, scan.site.limits, maker).notes
        return cls(ops, given, scan.site, folder, maker.by_path, notes.implementations)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def plan(self) -> Plan:
        maker = VocabularyMaker(self.site, folder=self.folder)
        maker.by_path = self.vocabularies
        return plain_plan(self.ops, self.given, self.site.limits, maker)

    @cached_property
    def _steps(self) -> Sequence[Step]:
        steps = self.plan.steps
        return steps if self.chosen is None else [steps[place] for place in self.chosen]

    @property
    def fields(self) -> Fields:
        return self.plan.fields

    @property
    def touches(self) -> set[str]:
        return {name for step in self._steps for name in step.touches}

    @cached_property
    def identity(self) -> str | None:
        """Nothing tells whether a local function is the one that had its name in an earlier run."""
        ops = [step.origin.op for step in self._steps if step.origin.op]
        if any(step.is_random for step in self._steps) or any(op._local_only for op in ops):
            return None
        code = [VERSION, sorted(self.implementations), self.plan.notes.code_versions]
        marks = self.site.edition.behind(ops).marks
        return digest([[op._document() for op in self.ops], self.vocabularies, code, marks])

    @property
    def warnings(self) -> list[str]:
        drawing = dict.fromkeys(step.origin.label for step in self._steps if step.is_random)
        return self.plan.notes.warnings + [
            f"{label} runs once, before packing, so any draws of its are the same in each epoch; "
            "if it makes none, declare it deterministic"
            for label in drawing
        ]

    @property
    def tokenizers(self) -> list[str]:
        tables = (entry["table"] for entry in self.vocabularies.values())
        return [
            each["definition"] for each in tables if isinstance(each, dict) and "definition" in each
        ]

    def prepare(self) -> None:
        if (found := self.plan.notes.implementations) != self.implementations:
            raise ConflictError(
                f"a worker is refused: its kernels are {sorted(found)}, and the server's "
                f"{sorted(self.implementations)}; install the same on both, and restart them"
            )
        for prepare in self.plan.notes.preparations:
            prepare()

    def run(self, sample: Sample, rng: Rng) -> None:
        run_steps(self._steps, sample, rng)
