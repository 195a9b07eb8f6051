"""What all specs share: frozen, validated when made, and convertible to plain data."""

import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feedline._errors import SpecError
from feedline._specs.explain import explain, misplaced, parts_of, suggest

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    @dataclass_transform(frozen_default=True, field_specifiers=(Field,))
    class _PositionalModel(ModelMetaclass):
        """Tells type checkers and editors that specs take positional arguments."""

else:
    _PositionalModel = type(BaseModel)


class Spec(BaseModel, metaclass=_PositionalModel):
    # Validators are built at first use, which keeps `import feedline` quick.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
    )

    _replaced_keys: ClassVar[Mapping[str, str]] = {}
    """Keys that people bring from elsewhere, and what to write instead."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        cls = type(self)
        names = [name for name, field in cls.model_fields.items() if not field.kw_only]
        if len(args) > len(names):
            raise misplaced(
                f"takes at most {len(names)} positional arguments, got {len(args)}", (cls.__name__,)
            )
        for name, value in zip(names, args, strict=False):
            if name in kwargs:
                raise misplaced("is given twice", (cls.__name__, name))
            kwargs[name] = value
        try:
            own = dict(vars(self))
            super().__init__(**kwargs)
            vars(self).update(own)
        except ValidationError as failure:
            reason, place = parts_of(explain(failure, cls.model_fields, cls._replaced_keys))
            raise misplaced(reason, (cls.__name__, *place)) from None

    @classmethod
    def _parse(cls, value: object) -> Self:
        """From an instance or plain data. Errors are placed relative to this spec."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, Mapping):
            found = "nothing" if value is None else reprlib.repr(value)
            raise misplaced(f"expected keys and values, got {found}")
        return cls._from_keys(value)

    @classmethod
    def _from_keys(cls, keys: Mapping[Any, Any]) -> Self:
        return cls._construct(keys)

    @classmethod
    def _construct(cls, keys: Mapping[Any, Any]) -> Self:
        try:
            return cls(**{str(key): value for key, value in keys.items()})
        except SpecError as error:
            reason, place = parts_of(error)
            raise misplaced(reason, place[1:]) from None

    def _document(self) -> dict[str, Any]:
        """Plain data, less defaults: the form that is sent, stored and fingerprinted."""
        return self.model_dump(mode="json", exclude_defaults=True)


class NamedSpec(Spec):
    """A member of a family (ops, sources) that documents pick by name."""

    _key: ClassVar[str]
    _noun: ClassVar[str]
    _family: ClassVar[dict[str, type[Any]]]
    _name: ClassVar[str]
    _local_only: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            cls._name = name
            cls._family[name] = cls

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass may keep attributes of its own; parameters stay frozen.
        if name in type(self).model_fields or type(self) is self._family[self._name]:
            super().__setattr__(name, value)
        vars(self)[name] = value

    def _code_version(self) -> str:
        """Stands for a plugin's code in the fingerprint."""
        return ""

    @classmethod
    def _parse(cls, value: object) -> Self:
        if made_by_plugin := vars(type(value)).get("_feedline_spec"):
            value = made_by_plugin(value)
        if isinstance(value, type):
            raise misplaced(
                f"got the class {value.__name__}, not an instance; write {value.__name__}(...)"
            )
        if isinstance(value, str) and value.isidentifier():
            raise misplaced(f"expected keys and values; write {{{cls._key}: {value}}}")
        return super()._parse(value)

    @classmethod
    def _from_keys(cls, keys: Mapping[Any, Any]) -> Self:
        parameters = dict(keys)
        name = parameters.pop(cls._key, None)
        if name is None:
            found = ", ".join(map(str, keys)) or "nothing"
            raise misplaced(f"needs the key {cls._key!r} to name the {cls._noun}; found {found}")
        if not isinstance(name, str) or name not in cls._family:
            hint = f"{suggest(name, cls._servable())} (your own need --plugin)"
            raise misplaced(f"unknown {cls._noun} {name!r}; {hint}", (cls._key,))
        member: Self = cls._family[name]._construct(parameters)
        return member

    def _document(self) -> dict[str, Any]:
        return {self._key: self._name, **super()._document()}

    @classmethod
    def _servable(cls) -> dict[str, type[Self]]:
        """The members that a document can name."""
        return {
            name: member for name, member in sorted(cls._family.items()) if not member._local_only
        }

    @classmethod
    def _schema(cls) -> dict[str, Any]:
        """The JSON Schema of this member as a document writes it."""
        schema = cls.model_json_schema()
        schema["properties"] = {cls._key: {"const": cls._name}, **schema["properties"]}
        schema["required"] = [cls._key, *schema.get("required", [])]
        return schema
