"""Lowers a chain of op specs into runnable steps, following each field's type as it goes."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from feedline._errors import SpecError
from feedline._specs.explain import Place, misplaced, parts_of, spell, suggest
from feedline._specs.op import Op
from feedline._specs.source import Source
from feedline._wire import finishing
from feedline_service.core.discovery import import_all
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.values import field_of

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
    is_random: bool = True
    """False promises that the same sample always gives the same result, which may be cached."""
    origin: "Origin | None" = None
    run_lazily: Run | None = None
    """Like `run`, but may leave an image's pixels unmade for a step that `takes_lazy`."""
    takes_lazy: bool = False
    reduces: bool = False
    """It lets the first step that `resizes` its lazy image choose the scale of decoding."""
    resizes: bool = False
    move_all: Callable[[Any, Any], None] | None = None
    """The same work on a Grid of images, with their Rngs."""
    finish: finishing.Step | None = None
    """The same work as an instruction that a client can follow."""
    run_if_deferred: Run | None = None
    """Keeps in the sample, under `finish["drawn"]`, the draws that the client will need."""
    measures: frozenset[str] = frozenset()
    """Fields of which it reads only the shape."""
    spares: frozenset[str] = frozenset()
    """Fields that it touches if they are there, and can do without."""
    moves_channels_to: int | None = None
    """For a mere transposition, the axis that holds the channels after it."""
    rearranges: bool = False
    """It only drops or renames fields, whichever of them are there."""
    former_names: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """All that decides what a step does, beside the fields that it is given."""

    op: Op
    number: int
    """Among the op's steps."""
    inputs: list[Any]
    """The libraries, plugin versions and tables of the chain up to the op's end."""


def keep_in_place(*_: object) -> None:
    """The `move_all` of a step that changes only how an image's axes are laid out."""


def run_steps(steps: Iterable[Step], sample: Sample, rng: Rng) -> None:
    for step in steps:
        rng.enter(step.path)
        try:
            step.run(sample, rng)
        except BadSampleError as error:
            error.op = error.op or step.op
            raise


class Survey(Protocol):
    """The data at large, which an op may look at once, while the source is indexed."""

    def read_file(self, path: str) -> bytes: ...

    def values(self, name: str, source: Source | None) -> Iterable[Any]:
        """A field's value in every good sample, as it reaches the op."""


Tables = Callable[["Chain", Callable[[Survey], Any]], Any]
"""Gives the JSON that the chain's current op made from its survey, making it first if need be."""

OpT = TypeVar("OpT", bound=Op)
Kernel = Callable[[OpT, "Chain"], None]
_KERNELS: dict[object, Kernel[Any]] = {}


def kernel(*ops: type[Op]) -> Callable[[Kernel[Any]], None]:
    """Registers the function that checks an op against the chain so far and adds its steps."""
    return lambda function: _KERNELS.update(dict.fromkeys(ops, function))


def _kernel_for(op: Op) -> Kernel[Any]:
    import_all("feedline_service.transforms.kernels")
    if type(op).__call__ is not Op.__call__:  # A user's subclass with behaviour of its own.
        return _KERNELS[Op]
    return next(_KERNELS[base] for base in type(op).__mro__ if base in _KERNELS)


@dataclass
class Notes:
    """What a chain tells the pipeline, beside its steps."""

    implementations: set[str] = dataclasses.field(default_factory=set)
    """The libraries whose versions can change its bytes."""
    code_versions: list[str] = dataclasses.field(default_factory=list)
    preparations: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    """They load users' code: in a worker, before its first sample and that sample's deadline."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    about: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Shown in the pipeline's description."""
    tables: list[Any] = dataclasses.field(default_factory=list)


class Chain:
    def __init__(self, fields: Fields, limits: Limits, tables: Tables) -> None:
        self.fields, self.limits, self._tables = dict(fields), limits, tables
        self.steps: list[Step] = []
        self.notes = Notes()
        self.op = ""
        self.place: Place = ()

    @property
    def path(self) -> str:
        """The current op's place in the spec as written, which keys its random draws."""
        return ".".join(str(part) for part in self.place if isinstance(part, int))

    def extend(self, ops: Sequence[Op], first_position: int = 0) -> None:
        outer_place, outer_op = self.place, self.op
        for position, op in enumerate(ops, first_position):
            self.place = (*outer_place, "transforms", position)
            self.op = f"{op._name} at {spell(self.place)}"
            first = len(self.steps)
            try:
                _kernel_for(op)(op, self)
            except SpecError as error:
                if parts_of(error)[1]:  # From an op within this one.
                    raise
                raise misplaced(f"{op._name}: {error}", self.place) from None
            self._credit(op, first)
        self.place, self.op = outer_place, outer_op

    def _credit(self, op: Op, first: int) -> None:
        notes = self.notes
        inputs = [sorted(notes.implementations), list(notes.code_versions), list(notes.tables)]
        self.steps[first:] = [
            step if step.origin else replace(step, origin=Origin(op, number, inputs))
            for number, step in enumerate(self.steps[first:])
        ]

    def branch(self, ops: Sequence[Op], first_position: int = 0) -> "Chain":
        """Where these ops would lead from here, without adding them."""
        branch = copy.copy(self)
        branch.steps = list(self.steps)
        branch.extend(ops, first_position)
        return branch

    def table(self, make: Callable[[Survey], Any]) -> Any:
        self.notes.tables.append(table := self._tables(self, make))
        return table

    def add(self, run: Run, changed: Fields, *, reads: Iterable[str] = (), **traits: Any) -> None:
        touches = frozenset((*changed, *reads))
        self.steps.append(Step(self.op, self.path.encode(), run, touches, self.fields, **traits))
        self.fields = self.fields | changed

    def add_map(
        self, name: str, function: Callable[[Any], Any], result: Field, **traits: Any
    ) -> None:
        """Adds a step that turns one field's value into another, with no chance involved."""

        def run(sample: Sample, _: Rng) -> None:
            sample[name] = function(sample[name])

        self.add(run, {name: result}, is_random=False, **traits)

    def field(self, name: str) -> Field:
        if name not in self.fields:
            raise SpecError(f"there is no field {name!r}; {suggest(name, self.fields)}")
        return self.fields[name]

    def require(self, name: str, check: Callable[[Field], str | None], **known: Any) -> Field:
        """Refuses a field of which `check` complains: now, or per sample if its kind is open."""
        field, op = self.field(name), self.op
        if field.kind is not None:
            if complaint := check(field):
                raise SpecError(f"{name!r} {complaint}")
            return field

        def checked(value: Any) -> Any:
            if complaint := check(replace(field_of(value), layout=field.layout)):
                raise SpecError(f"{op}: {name!r} {complaint}")
            return value

        self.add_map(name, checked, replace(field, **known))
        return self.fields[name]

    def annotations_on(self, name: str) -> Fields:
        return {other: field for other, field in self.fields.items() if field.on == name}

    def plain(self, name: str) -> Field:
        """The field as any code can take it: masks become an array."""
        if (field := self.field(name)).kind == "masks":
            self.add_map(name, lambda masks: masks.dense(), replace(field, kind="array"))
        return self.fields[name]

    def numbers(self, name: str) -> Field:
        self.plain(name)
        return self.require(name, _unless_numbers, kind="array")

    def text(self, name: str) -> Field:
        return self.require(
            name, lambda f: None if f.kind == "text" else "is not text", kind="text"
        )

    def image(self, name: str) -> Field:
        """The field as an image. A plain array is taken as HWC, or as HW with one channel."""
        field = self.numbers(name)
        if field.role:
            raise SpecError(f"{name!r} moves with {field.on!r}, so give the op that field")
        if field.kind != "image":
            shape = (None, None, None) if field.shape is None else field.shape
            if len(shape) not in (2, 3):
                raise SpecError(f"{name!r} has {len(shape)} axes, so it is not an image")
            layout, op = field.layout or "hwc", self.op
            shape = (1, *shape)[-3:] if layout == "chw" else (*shape, 1)[:3]
            image = replace(field, kind="image", shape=shape, layout=layout)
            self.add_map(
                name,
                lambda values: _with_channels(values, layout, f"{op}: {name!r}"),
                image,
                move_all=keep_in_place,
            )
        return self.fields[name]


def _unless_numbers(field: Field) -> str | None:
    fix = "decode" if field.kind == "bytes" else "lookup"
    return f"is still {field.kind}; put {fix} before this op" if field.is_strings else None


def _with_channels(values: Any, layout: str, what: str) -> Any:
    if values.ndim not in (2, 3) or not values.size:
        raise BadSampleError(f"an array of shape {list(values.shape)} is not an image")
    if values.ndim == 2:
        return values[None] if layout == "chw" else values[..., None]
    if layout == "hwc" and values.shape[0] in (1, 3) and values.shape[2] > 4:
        raise SpecError(
            f"{what} has shape {list(values.shape)}, which looks channels-first; "
            "declare layout: chw in the fields or outputs that make it"
        )
    return values
