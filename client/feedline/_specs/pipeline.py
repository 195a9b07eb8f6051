"""The pipeline document, and the builder that Python users make it with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator

from feedline._errors import SpecError
from feedline._specs.base import Spec
from feedline._specs.batch import BatchSpec, Collate
from feedline._specs.documents import read_document
from feedline._specs.op import Chain
from feedline._specs.ops.flow import OpLike
from feedline._specs.source import Source
from feedline._specs.values import (
    AS_DOCUMENT,
    Whole,
    listed,
    parsed_by,
)
from feedline._wire.address import Last

SPEC_VERSION = 1
OnError = Literal["fail", "skip"]


def _readable(version: int) -> int:
    if version != SPEC_VERSION:
        raise ValueError(f"this Feedline reads version {SPEC_VERSION}, not {version}; upgrade it")
    return version


class PipelineSpec(Spec):
    """A source, a chain of ops, and how their samples are ordered and batched."""

    source: Annotated[Source, parsed_by(Source), AS_DOCUMENT]
    transforms: Chain = ()
    batch: Annotated[BatchSpec, parsed_by(BatchSpec), AS_DOCUMENT] = BatchSpec.model_construct()
    shuffle: bool = False
    seed: Whole = 0
    on_error: OnError = "fail"
    cache: bool = False
    version: Annotated[int, AfterValidator(_readable)] = SPEC_VERSION

    def _document(self) -> dict[str, Any]:
        return {"version": self.version, **super()._document()}


@dataclass(frozen=True, init=False, repr=False)
class Pipeline:
    """Builds a pipeline step by step. Each method returns a new one."""

    _spec: PipelineSpec

    def __init__(self, source: Source) -> None:
        object.__setattr__(self, "_spec", PipelineSpec._parse({"source": source}))

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """From the document that YAML and JSON specs hold."""
        pipeline = cls.__new__(cls)
        object.__setattr__(pipeline, "_spec", PipelineSpec._parse(document))
        return pipeline

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """From a YAML or JSON file."""
        document = read_document(path)
        try:
            return cls.from_dict(document)
        except SpecError as error:
            raise SpecError(f"{path}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """The same pipeline as a document, less defaults."""
        return self._spec._document()

    def map(self, *ops: OpLike | Sequence[OpLike], **settings: Any) -> Self:
        """Appends ops to the chain. `settings` (such as `field`, `inputs`) go to each of them."""
        if settings and not ops:
            raise SpecError(f"map got {', '.join(settings)} but no ops; write map(op, op, ...)")
        before = self._spec.transforms
        chain = self._with(transforms=(*before, *(op for each in ops for op in listed(each))))
        added = chain._spec.transforms[len(before) :]
        return (
            self._with(transforms=(*before, *(op._with(**settings) for op in added)))
            if settings
            else chain
        )

    def shuffle(self, seed: int | None = None) -> Self:
        """Shuffles all samples anew each epoch. The seed also drives the random ops."""
        return self._with(shuffle=True, seed=self._spec.seed if seed is None else seed)

    def batch(
        self, size: int = 1, *, collate: Collate = "stack", last: Last = "keep", **settings: Any
    ) -> Self:
        """Sets the batch size of each rank, and the spec's other `batch` keys."""
        return self._with(batch={"size": size, "collate": collate, "last": last, **settings})

    def cache(self, enabled: bool = True) -> Self:
        """Keeps the result of the ops before the first random one, wherever this is called."""
        return self._with(cache=enabled)

    def on_error(self, action: OnError) -> Self:
        """Says whether a bad sample fails the run or is skipped."""
        return self._with(on_error=action)

    def _with(self, **changes: Any) -> Self:
        return self.from_dict(dict(self._spec) | changes)

    def __repr__(self) -> str:
        return f"Pipeline.from_dict({self.to_dict()!r})"


PipelineLike = Pipeline | Mapping[str, Any] | str | os.PathLike[str]
