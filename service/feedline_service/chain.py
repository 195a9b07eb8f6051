"""Lowers a chain of op specs into runnable steps, following each field's type as it goes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from feedline._errors import SpecError
from feedline._specs.explain import MisplacedError, Place, spell, suggest
from feedline._specs.op import Op
from feedline._wire import finishing
from feedline_service.failures import BadSampleError
from feedline_service.fields import Field, Fields, Sample
from feedline_service.limits import Limits
from feedline_service.rng import Rng

Run = Callable[[Sample, Rng], None]


@dataclass(frozen=True)
class Step:
    """A piece of an op. `run` replaces a sample's values, and never writes into them."""

    op: str
    path: bytes
    run: Run
    touches: frozenset[str]
    before: Fields
    # The rest is for the planner.
    run_lazily: Run | None = None
    """Like `run`, but may leave a JPEG undecoded for a step that `takes_lazy`."""
    takes_lazy: bool = False
    finish: finishing.Step | None = None
    """The same work as an instruction that a client can follow."""
    moves_channels_to: int | None = None
    """For a mere transposition, the axis that holds the channels after it."""


def run_steps(steps: Iterable[Step], sample: Sample, rng: Rng) -> None:
    for step in steps:
        rng.enter(step.path)
        try:
            step.run(sample, rng)
        except BadSampleError as error:
            error.op = error.op or step.op
            raise


OpT = TypeVar("OpT", bound=Op)
Kernel = Callable[[OpT, "Chain"], None]
_KERNELS: dict[str, Kernel[Any]] = {}


def kernel(op: type[OpT]) -> Callable[[Kernel[OpT]], Kernel[OpT]]:
    """Registers the function that checks an op against the chain so far and adds its steps."""
    return lambda function: _KERNELS.setdefault(op._name, function)


class Chain:
    def __init__(self, fields: Fields, limits: Limits) -> None:
        self.fields = dict(fields)
        self.limits = limits
        self.steps: list[Step] = []
        self.implementations: set[str] = set()
        """The libraries whose versions can change this chain's bytes."""
        self.op = ""
        self._place: Place = ()

    def extend(self, ops: Sequence[Op]) -> None:
        outer_place, outer_op = self._place, self.op
        for position, op in enumerate(ops):
            self._place = (*outer_place, "transforms", position)
            self.op = f"{op._name} at {spell(self._place)}"
            try:
                _KERNELS[op._name](op, self)
            except MisplacedError:
                raise
            except SpecError as error:
                raise MisplacedError(f"{op._name}: {error}", self._place) from None
        self._place, self.op = outer_place, outer_op

    def add(self, run: Run, changed: Fields, *, reads: Iterable[str] = (), **traits: Any) -> None:
        path = ".".join(str(part) for part in self._place if isinstance(part, int)).encode()
        touches = frozenset((*changed, *reads))
        self.steps.append(Step(self.op, path, run, touches, self.fields, **traits))
        self.fields = self.fields | changed

    def add_map(
        self, name: str, function: Callable[[Any], Any], result: Field, **traits: Any
    ) -> None:
        """Adds a step that turns one field's value into another, with no chance involved."""

        def run(sample: Sample, _: Rng) -> None:
            sample[name] = function(sample[name])

        self.add(run, {name: result}, **traits)

    def field(self, name: str) -> Field:
        if name not in self.fields:
            raise SpecError(f"there is no field {name!r}; {suggest(name, self.fields)}")
        return self.fields[name]

    def numbers(self, name: str) -> Field:
        field = self.field(name)
        if field.is_strings:
            fix = "decode" if field.kind == "bytes" else "lookup"
            raise SpecError(f"{name!r} is still {field.kind}; put {fix} before this op")
        return field

    def image(self, name: str) -> Field:
        """The field as an image. A plain array is taken as HWC, or as HW with one channel."""
        field = self.numbers(name)
        if field.kind != "image":
            shape = (None, None, None) if field.shape is None else field.shape
            if len(shape) not in (2, 3):
                raise SpecError(f"{name!r} has {len(shape)} axes, so it is not an image")
            self.add_map(name, _with_channels, Field.image(field.dtype, (*shape, 1)[:3], "hwc"))
        return self.fields[name]


def _with_channels(values: Any) -> Any:
    if values.ndim not in (2, 3) or not values.size:
        raise BadSampleError(f"an array of shape {list(values.shape)} is not an image")
    return values.reshape(*values.shape[:2], -1)
