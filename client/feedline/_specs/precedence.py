"""Who has a name that both a user's code and a later Feedline use: the user, with a warning."""

import inspect
import warnings
from typing import Any, ClassVar

from feedline._errors import SpecError
from feedline._specs.released import PARAMETERS


class TakenNameWarning(UserWarning):
    """A user's op, source or parameter hides one that Feedline has gained since."""


def is_built_in(spec: type) -> bool:
    return spec.__module__.startswith(f"{__package__}.")


def label(spec: type[Any]) -> str:
    """Such as `op.resize`."""
    return f"{spec._noun}.{spec._name}" if hasattr(spec, "_name") else spec.__name__


def is_newer(spec: type) -> bool:
    """Whether it is built in, but was not in the first release."""
    return is_built_in(spec) and label(spec) not in PARAMETERS


def built_in_base(spec: type) -> type[Any]:
    return next(filter(is_built_in, spec.__mro__))


def newer_parameters(spec: type) -> list[str]:
    """Those that a user's class inherits now, and did not in the first release."""
    base = built_in_base(spec)
    if base is spec or is_newer(base):
        return []
    return [name for name in base.model_fields if name not in PARAMETERS[label(base)].split()]


def claim_names(spec: type) -> frozenset[str]:
    """The newer parameters whose names a user's class has. For before pydantic reads the class."""
    taken = set()
    for name in newer_parameters(spec):
        if name not in _declared(spec):
            holder = next((each for each in _users_classes(spec) if name in vars(each)), None)
            if holder is None:
                continue
            if inspect.isdatadescriptor(vars(holder)[name]):  # No instance could hide it.
                raise SpecError(
                    f"{spec.__name__}.{name} is a property, but Feedline now has a "
                    "parameter of that name; rename it"
                )
            # Or pydantic would take a method for the parameter's default.
            spec.__annotations__ = {**inspect.get_annotations(spec), name: ClassVar}
        warn_of_parameter(spec, name)
        taken.add(name)
    return frozenset(taken)


def positional_parameters(spec: type[Any]) -> list[str]:
    """A user's own keep their places, though Feedline's grow."""
    names = [name for name, field in spec.model_fields.items() if not field.kw_only]
    if newer := newer_parameters(spec):
        older = [name for name in built_in_base(spec).model_fields if name not in newer]
        names.sort(key=[*older, *_declared(spec), *newer].index)
    return names


def warn_of_name(spec: type[Any]) -> None:
    warnings.warn(
        f"{spec.__module__} has its own {spec._noun} {spec._name!r}, so the built-in one cannot be "
        "used; to have both, give yours another name",
        TakenNameWarning,
        stacklevel=2,
    )


def warn_of_parameter(spec: type, name: str) -> None:
    warnings.warn(
        f"{spec.__module__}.{spec.__name__} has its own {name!r}, so Feedline's parameter of that "
        "name stays at its default; to have both, rename yours",
        TakenNameWarning,
        stacklevel=2,
    )


def _users_classes(spec: type) -> list[type]:
    inherited = built_in_base(spec).__mro__
    return [each for each in spec.__mro__ if each not in inherited]


def _declared(spec: type) -> list[str]:
    return [name for each in _users_classes(spec)[::-1] for name in inspect.get_annotations(each)]
