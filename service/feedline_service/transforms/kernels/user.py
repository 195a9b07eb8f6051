"""Users' own ops."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from feedline._errors import SpecError
from feedline._specs.field_spec import FieldSpec
from feedline._specs.op import Op
from feedline._specs.user_bases import UserOp
from feedline_service.core import user_code
from feedline_service.core.rng import Rng
from feedline_service.fields.field import OPEN, Field, Fields, Sample, default_image
from feedline_service.fields.kind import kind_of
from feedline_service.fields.kinds.nested import DICT, Nested
from feedline_service.fields.trial import Trial
from feedline_service.fields.values import conform, declare, detached, learnt, to_value
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.handover.choosing import choose
from feedline_service.transforms.handover.plain import Handover
from feedline_service.transforms.steps import Step

_Function = Callable[..., Any]


@kernel(UserOp)
def user_op(op: UserOp, chain: Chain) -> None:
    inputs = (op.field,) if op.field else op.inputs
    names = _inputs(chain, inputs)
    in_place = op.inputs is None and list(op.outputs or names) == names
    handover = choose(chain, op._target(), names, op._input_type(), may_add=in_place)
    taken_along = {name: FieldSpec() for name in handover.inputs if name not in names}
    outputs = taken_along | (op.outputs or dict.fromkeys(names, FieldSpec()))
    _add_call(chain, op._load, handover, outputs, is_random=op._is_random())
    chain.notes.code_versions.append(op._code_version())


@kernel(Op)
def subclass_of_an_op(op: Op, chain: Chain) -> None:
    field = getattr(op, "field", None)
    inputs = {name: chain.plain(name) for name in _inputs(chain, field and [field])}
    outputs = dict.fromkeys(inputs, FieldSpec())
    _add_call(chain, op._as_written, Handover(inputs), outputs, is_random=True)


def _inputs(chain: Chain, given: Sequence[str] | None) -> list[str]:
    alone = list(chain.fields) if len(chain.fields) == 1 else [default_image(chain.fields)]
    return list(alone if given is None else given)


def _add_call(
    chain: Chain,
    load: Callable[[], _Function],
    handover: Handover,
    outputs: Mapping[str, FieldSpec],
    *,
    is_random: bool,
) -> None:
    label = chain.origin.label
    prepared = cache(partial(_prepare, lambda: handover.adapt(load()), label, is_random))
    results = {
        name: declare(handover.result_like(name, _opened(chain.fields.get(name))), spec)
        for name, spec in outputs.items()
    }
    inputs, trial = tuple(handover.inputs), Trial(label, is_random=is_random)
    chain.add(Call(inputs, outputs, results, is_random, prepared, handover, trial), results)
    chain.notes.preparations += [prepared, trial.arm]


def _prepare(load: Callable[[], _Function], label: str, is_random: bool) -> tuple[_Function, bool]:
    function = user_code.load(load, label)
    if (takes_rng := _takes_rng(function)) and not is_random:
        raise SpecError(f"{label} takes rng, so it cannot be deterministic; drop one of them")
    return function, takes_rng


@dataclass(frozen=True)
class Call(Step):
    inputs: tuple[str, ...]
    outputs: Mapping[str, FieldSpec]
    results: Fields = dataclasses.field(repr=False)
    draws: bool = dataclasses.field(repr=False)
    prepared: Callable[[], tuple[_Function, bool]] = dataclasses.field(repr=False)
    """Gives the function, and whether it takes `rng`."""
    handover: Handover = dataclasses.field(repr=False)
    trial: Trial = dataclasses.field(repr=False)

    @property
    def touches(self) -> set[str]:
        return {*self.inputs, *self.outputs}

    @property
    def is_random(self) -> bool:
        return self.draws

    @cached_property
    def _left_behind(self) -> dict[str, str]:
        """For each image among the outputs, a field that lies on it and is not among them."""
        return {
            str(field.on): name
            for name, field in self.before.items()
            if field.on in self.outputs
            and name not in self.outputs
            and field.role not in (None, "instances", "converted")
        }

    def _like(self, name: str, given: Any) -> Field:
        """Unless more is declared, a nested value that came in keeps its form."""
        declared = self.results[name]
        if declared.kind or given is None or not isinstance(kind_of(given), Nested):
            return declared
        return learnt(OPEN, given, given)

    def run(self, sample: Sample, rng: Rng) -> None:
        # With fixed seeds, even a wrong declaration gives the same bytes with a cache or without.
        seeds = (rng.bits(), rng.bits()) if self.draws else (0, 0)
        sizes = {name: _size(sample.get(name), self.before[name]) for name in self._left_behind}
        prepared = self.prepared()
        try:
            sample.update(self.trial.run(partial(self._results, sample, *prepared, *seeds)))
            for name, size in sizes.items():
                if size and _size(sample[name], self.results[name]) not in (size, None):
                    raise SpecError(
                        f"it changed the size of {name!r}, but not {self._left_behind[name]!r} on "
                        "it; add that to its inputs and outputs"
                    )
        except SpecError as error:
            raise SpecError(f"{self.origin.label}: {error}") from None

    def _results(
        self, sample: Sample, function: _Function, takes_rng: bool, global_seed: int, own_seed: int
    ) -> Sample:
        handover, given = self.handover, self.handover.checked(sample)

        def call() -> Any:
            own = {"rng": np.random.default_rng(own_seed)} if takes_rng else {}
            return handover.call(partial(function, **own), given)

        result = user_code.call_on_sample(call, global_seed)
        likes = {name: self._like(name, sample.get(name)) for name in self.outputs}
        values = {
            name: handover.restored(name, detached(to_value(value, likes[name])), given)
            for name, value in zip(likes, _spread(result, likes), strict=True)
        }
        return {name: conform(values[name], spec, name) for name, spec in self.outputs.items()}


def _size(image: Any, field: Field) -> tuple[int, ...] | None:
    return None if len(getattr(image, "shape", ())) < 2 else field.size_of(image)


def _opened(field: Field | None) -> Field:
    """User code may change anything, but layout and colour order cannot be seen in a value."""
    return replace(field or Field(None), kind=None, dtype=None, shape=None, members={})


def _takes_rng(function: _Function) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False


def _spread(result: Any, outputs: Fields) -> Sequence[Any]:
    is_whole = [field.kind for field in outputs.values()] == [DICT]
    if isinstance(result, Mapping) and not is_whole and outputs.keys() <= result.keys():
        return [result[name] for name in outputs]
    if result is not None and len(outputs) == 1:
        return [result]
    if isinstance(result, tuple | list) and len(result) == len(outputs):
        return result
    raise SpecError(f"it should return {', '.join(outputs)}, but returned {type(result).__name__}")
