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
from feedline_service.core.discovery import import_all
from feedline_service.core.limits import Limits
from feedline_service.fields.field import AnyLayout, Field, Fields, default_image
from feedline_service.fields.kind import refuse_undecoded
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.masks import MASKS
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.values import field_of
from feedline_service.media.images.masks import Masks
from feedline_service.sources.reader import Reader
from feedline_service.transforms.steps import AsClip, AsImage, Map, Origin, Step

T = TypeVar("T")


class Survey(Protocol):
    """The data at large, which an op may look at once, while the source is indexed."""

    def read_file(self, path: str) -> bytes: ...

    def values(self, name: str, source: Source | None) -> Iterable[Any]:
        """A field's value in every good sample, as it reaches the op."""

    def first_values(self, name: str, count: int) -> list[Any]:
        """At most so many of `values`. There are none if the chain has no source."""

    def in_a_worker(self, function: Callable[[str], T], what: str) -> T:
        """`function(what)`, under a worker's deadline. An error may say that it tried `what`."""

    def classes(self, name: str) -> Mapping[str, int]:
        """The source's, if it is this field's values that they name."""

    def index(self, source: Source) -> None:
        """Keeps the index of another source beside the pipeline's own, for `Chain.reader`."""


class Vocabularies(Protocol):
    def __call__(self, chain: "Chain", make: Callable[[Survey], Any]) -> Any:
        """The JSON that the chain's current op made from its survey, making it first if need be."""

    def reader(self, source: Source, unread: str) -> Reader[Any]:
        """Of a source that a survey has indexed. It leaves one field's long files unread."""


@dataclass(frozen=True)
class Kernel:
    lower: Callable[[Any, "Chain"], None]
    revision: int
    surveys: bool
    needs_workers: bool


SHARED_REVISION = 1
"""Of the code that every pipeline uses. Each kernel and reader also has its own."""
_KERNELS: dict[object, Kernel] = {}


def kernel(
    *ops: type[Op], revision: int = 1, surveys: bool = False, needs_workers: bool = False
) -> Callable[[Callable[[Any, "Chain"], None]], None]:
    """Registers the function that checks an op against the chain so far and adds its steps.

    Raise `revision` with any change to the op's bytes. One that `surveys` calls `vocabulary`,
    and `needs_workers` if it then calls `in_a_worker`.
    """
    traits = revision, surveys, needs_workers
    return lambda lower: _KERNELS.update(dict.fromkeys(ops, Kernel(lower, *traits)))


def kernel_for(op: Op) -> Kernel:
    import_all("feedline_service.transforms.kernels")
    if type(op).__call__ is not Op.__call__:  # A user's subclass with behaviour of its own.
        return _KERNELS[Op]
    return next(_KERNELS[base] for base in type(op).__mro__ if base in _KERNELS)


def revisions_of(ops: Sequence[Op]) -> list[str]:
    """Of these ops and those within them. The first is left out, as it is from fingerprints."""
    own = [f"{op._name} revision {n}" for op in ops if (n := kernel_for(op).revision) > 1]
    return own + [each for op in ops for each in revisions_of(op._members())]


@dataclass
class Notes:
    """What a chain tells the pipeline, beside its steps."""

    implementations: set[str] = dataclasses.field(default_factory=set)
    """The libraries' versions and the kernels' revisions that can change its bytes."""
    code_versions: list[str] = dataclasses.field(default_factory=list)
    preparations: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    """They load users' code: in a worker, before its first sample and that sample's deadline."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    about: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Shown in the pipeline's description."""
    vocabularies: list[Any] = dataclasses.field(default_factory=list)
    masks_are_pictures: bool = False
    """Whether `decode` makes plain images of masks, since a later op takes one as such."""


class Chain:
    def __init__(self, fields: Fields, limits: Limits, vocabularies: Vocabularies) -> None:
        self.fields, self.limits, self._vocabularies = dict(fields), limits, vocabularies
        self.steps: list[Step] = []
        self.notes, self.origin = Notes(), Origin()
        self._place: Place = ()

    def extend(self, ops: Sequence[Op], first_position: int = 0) -> None:
        outer, notes = (self._place, self.origin), self.notes
        for position, op in enumerate(map(self._aimed, ops), first_position):
            self._place = place = (*outer[0], "transforms", position)
            path = ".".join(map(str, place[1::2])).encode()
            self.origin = origin = Origin(f"{op._name} at {spell(place)}", path, op)
            notes.implementations.update(revisions_of([op]))
            try:
                kernel_for(op).lower(op, self)
            except SpecError as error:
                if parts_of(error)[1]:  # From an op within this one.
                    raise
                raise misplaced(f"{op._name}: {error}", place) from None
            origin.inputs.extend(
                [sorted(notes.implementations), [*notes.code_versions], [*notes.vocabularies]]
            )
        self._place, self.origin = outer

    def _aimed(self, op: Op) -> Op:
        own, name = type(op).model_fields.get("field"), default_image(self.fields)
        return op._on_field(name) if name != "image" and own and own.default == "image" else op

    def branch(self, ops: Sequence[Op], first_position: int = 0) -> "Chain":
        """Where these ops would lead from here, without adding them."""
        branch = copy.copy(self)
        branch.steps = list(self.steps)
        branch.extend(ops, first_position)
        return branch

    def vocabulary(self, make: Callable[[Survey], Any]) -> Any:
        self.notes.vocabularies.append(made := self._vocabularies(self, make))
        return made

    def reader(self, source: Source, unread: str) -> Reader[Any]:
        return self._vocabularies.reader(source, unread)

    def add(self, step: Step, changed: Fields) -> None:
        self.steps.append(replace(step, origin=self.origin, before=self.fields))
        self.fields = self.fields | changed

    def add_map(
        self, name: str, result: Field, function: Callable[..., Any], *arguments: Any
    ) -> None:
        """Adds a step that turns one field's value into another, with no chance involved."""
        self.add(Map(name, function, arguments), {name: result})

    def field(self, name: str) -> Field:
        if name not in self.fields:
            video = self.fields.get("video") if name == "image" else None
            fix = suggest(name, self.fields)
            if video and not video.clip_axes:
                fix = "put decode_video before this op, or give it field: video"
            raise SpecError(f"there is no field {name!r}; {fix}")
        return self.fields[name]

    def require(self, name: str, check: Callable[[Field], str | None], **known: Any) -> Field:
        """Refuses a field of which `check` complains: now, or per sample if its kind is open."""
        if (field := self.field(name)).kind is None:
            what = f"{self.origin.label}: {name!r}"
            self.add_map(name, replace(field, **known), _checked, check, field.layout, what)
        elif complaint := check(field):
            raise SpecError(f"{name!r} {complaint}")
        return self.fields[name]

    def annotations_on(self, name: str) -> Fields:
        return {
            other: field for other, field in self.fields.items() if field.role and field.on == name
        }

    def plain(self, name: str) -> Field:
        """The field as any code can take it: masks become an array."""
        refuse_undecoded(name, (field := self.field(name)).kind)
        if field.kind is MASKS:
            self.add_map(name, replace(field, kind=ARRAY), Masks.dense)
        return self.fields[name]

    def numbers(self, name: str) -> Field:
        self.plain(name)
        return self.require(name, _unless_numbers, kind=ARRAY)

    def text(self, name: str) -> Field:
        return self.require(name, _unless_text, kind=TEXT)

    def image(self, name: str) -> Field:
        """The field as an image or a clip. A plain array is taken as HWC, HW, or frames of HWC."""
        field = self.numbers(name)
        if field.role:
            raise SpecError(f"{name!r} moves with {field.on!r}, so give the op that field")
        if field.layout == "cthw":
            raise SpecError(f"{name!r} is [C, T, H, W] already; put to_cthw after this op")
        if field.kind is not IMAGE:
            shape = (None,) * (3 + field.clip_axes) if field.shape is None else field.shape
            if not 2 <= len(shape) <= 5:
                raise SpecError(f"{name!r} has {len(shape)} axes, so it is not an image")
            if field.color == "palette":
                self.notes.warnings.append(
                    f"{name!r} holds a palette's indices, which {self.origin.label} takes as grey "
                    "levels; convert the Pillow image to RGB, or declare role: mask in fields"
                )
            layout = field.layout or "hwc"
            if len(shape) == 2:
                shape = (1, *shape) if layout == "chw" else (*shape, 1)
            more = len(shape) - 3
            image = replace(field, kind=IMAGE, shape=shape, layout=layout)
            image = replace(image, clip_axes=more, sound=None)
            self.add(AsClip(name, layout, more) if more else AsImage(name, layout), {name: image})
        return self.fields[name]


def _checked(
    value: Any, check: Callable[[Field], str | None], layout: AnyLayout | None, what: str
) -> Any:
    if complaint := check(replace(field_of(value), layout=layout)):
        raise SpecError(f"{what} {complaint}")
    return value


def _unless_text(field: Field) -> str | None:
    return None if field.kind is TEXT else "is not text"


def _unless_numbers(field: Field) -> str | None:
    if field.is_strings:
        fix = "decode" if field.kind is BYTES else "lookup"
        return f"is still {field.kind}; put {fix} before this op"
    return None if field.kind and field.kind.is_numbers else f"is a {field.kind}, not an array"
